// Distances between all pairs of rows. The differences are never stored.
#include <ATen/ExpandUtils.h>

#include "core/aten/ops/common.h"

namespace npukit::aten {
namespace {

// The batches, the rows of `a`, the rows of `b`, and the features.
at::DimVector PairSizes(const Tensor& a, const Tensor& b) {
  Require(a.scalar_type(), vm::Bit(NPUKIT_FLOAT32) | vm::Bit(NPUKIT_FLOAT64));
  if (a.dim() < 2 || b.dim() < 2 || a.size(-1) != b.size(-1) || a.size(-1) == 0 || a.dtype() != b.dtype()) {
    throw Declined("its rows are empty, or do not match");
  }
  return at::infer_size_dimvector(a.unsqueeze(-2).sizes(), b.unsqueeze(-3).sizes());
}

Value Power(Kernel& k, Value base, double exponent) {
  return vm::Apply(NPUKIT_OP_POW, base, k.Real(exponent, base.type()));
}

Value NormOfRow(Kernel& k, Value gap, double p) {
  if (p == 2) {
    return sqrt(k.Sum(gap * gap));
  }
  if (p == 1) {
    return k.Sum(abs(gap));
  }
  if (p == 0) {
    return k.Sum(minimum(vm::Apply(NPUKIT_OP_CEIL, abs(gap)), 1));
  }
  if (std::isinf(p)) {
    return k.code.Reduce(NPUKIT_GREATEST, abs(gap));
  }
  const Value total = k.Sum(Power(k, abs(gap), p));
  return Power(k, total, 1 / p);
}

// Of the distance, along one feature.
Value Slope(Kernel& k, Value gap, Value distance, double p) {
  if (p == 2) {
    const Value inverse = where(distance == 0, 0, 1 / distance);
    return gap * inverse;
  }
  const Value sign = where(gap > 0, 1, where(gap < 0, -1, gap));
  if (p == 1) {
    return sign;
  }
  if (std::isinf(p)) {
    return where(abs(gap) == distance, sign, 0);
  }
  const Value slope = sign * Power(k, abs(gap) / distance, p - 1);
  return where(gap == 0, 0, slope);
}

}  // namespace

Tensor Distances(const Tensor& a, const Tensor& b, double p, std::optional<int64_t>) {
  TORCH_CHECK(p >= 0, "cdist only supports non-negative p values");
  const at::DimVector sizes = PairSizes(a, b);
  Tensor out = NewTensor(IntArrayRef(sizes).slice(0, sizes.size() - 1), a.options());
  const Tensor firsts = a.unsqueeze(-2);
  const Tensor seconds = b.unsqueeze(-3);
  Kernel k(out, sizes, Dims{1} << out.dim());
  const Value first = k.Load(firsts);
  const Value distance = NormOfRow(k, first - k.Load(seconds), p);
  k.Store(k.At(out, k.axes(0, out.dim())), distance);
  k.Launch();
  return out;
}

Tensor DistancesBackward(const Tensor& grad, const Tensor& a, const Tensor& b, double p, const Tensor& distances) {
  const at::DimVector sizes = PairSizes(a, b);
  const size_t others = sizes.size() - 2;
  const IntArrayRef pairs = IntArrayRef(sizes).slice(0, others + 1);
  const Tensor seeds = grad.reshape(pairs).unsqueeze(-1);
  const Tensor lengths = distances.reshape(pairs).unsqueeze(-1);
  at::DimVector result_sizes = sizes;
  result_sizes[others] = 1;
  if (p == 0) {
    return Zeros(result_sizes, a.options()).squeeze(-2);
  }
  const Tensor out = NewTensor(result_sizes, a.options());
  const Tensor firsts = a.unsqueeze(-2);
  const Tensor seconds = b.unsqueeze(-3);
  Kernel k(out, sizes, Dims{1} << others);
  const Value first = k.Load(firsts);
  const Value gap = first - k.Load(seconds);
  const Value slope = Slope(k, gap, k.Load(lengths), p);
  k.Store(out, k.Sum(slope * k.Load(seeds)));
  k.Launch();
  return out.squeeze(-2);
}

}  // namespace npukit::aten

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

// On a CPU, many short rows are best compared side by side.
Tensor ByFeatures(const Tensor& rows, const Tensor& others) {
  constexpr int64_t kFewestRows = 32;
  const bool repays = !IsOnDiscreteDevice(rows) && std::min(rows.size(-2), others.size(-2)) >= kFewestRows;
  return repays && rows.size(-1) < rows.size(-2) ? rows.mT().contiguous().mT() : rows;
}

// Over the pairs of a square, which pdist lists by rows of its upper triangle.
struct UpperTriangle : Kernel {
  explicit UpperTriangle(const Tensor& square) : Kernel(square) {
    const Value row = Index(axis(0));
    const Value count = Integer(square.size(0));
    start_of_row = ((row * (2 * count - row - 1)) >> 1) - row - 1;
    const Value column = Index(axis(1), NPUKIT_INT32);
    is_inside = column > Index(axis(0), NPUKIT_INT32);
  }

  Place AtPair(const Tensor& pairs) const { return {pairs, axis(1), start_of_row}; }

  Value start_of_row;
  Value is_inside;
};

Tensor Symmetric(const Tensor& pairs, int64_t count) {
  TORCH_CHECK(pairs.numel() == count * (count - 1) / 2, "Expected a number for each pair of ", count,
              " rows, but got sizes ", pairs.sizes());
  const Tensor dense = pairs.contiguous();
  const Tensor upper = NewTensor({count, count}, pairs.options());
  UpperTriangle k(upper);
  k.Store(upper, k.Load(k.AtPair(dense), k.is_inside));
  k.Launch();
  return upper.add(upper.t());
}

}  // namespace

Tensor Distances(const Tensor& a, const Tensor& b, double p, std::optional<int64_t>) {
  TORCH_CHECK(p >= 0, "cdist only supports non-negative p values");
  const at::DimVector sizes = PairSizes(a, b);
  Tensor out = NewTensor(IntArrayRef(sizes).slice(0, sizes.size() - 1), a.options());
  const Tensor firsts = a.unsqueeze(-2);
  const Tensor seconds = ByFeatures(b, a).unsqueeze(-3);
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

Tensor DistancesWithin(const Tensor& self, double p) {
  TORCH_CHECK(self.dim() == 2, "pdist only supports 2D tensors, got: ", self.dim(), "D");
  const Tensor square = Distances(self, self, p, {});
  Tensor out = NewTensor({self.size(0) * (self.size(0) - 1) / 2}, self.options());
  if (out.numel() > 0) {
    UpperTriangle k(square);
    k.Store(k.AtPair(out), k.Load(square), k.is_inside);
    k.Launch();
  }
  return out;
}

Tensor DistancesWithinBackward(const Tensor& grad, const Tensor& self, double p, const Tensor& distances) {
  const int64_t count = self.size(0);
  if (count < 2) {
    return Zeros(self.sizes(), self.options());
  }
  const Tensor seeds = Symmetric(grad, count);
  return DistancesBackward(seeds, self, self, p, Symmetric(distances, count));
}

}  // namespace npukit::aten

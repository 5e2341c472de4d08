// Histograms.
#include <ATen/ops/aminmax.h>
#include <ATen/ops/histc.h>

#include "core/aten/ops/common.h"

namespace npukit::aten {

Tensor Histogram(const Tensor& self, int64_t bins, const Scalar& least, const Scalar& greatest) try {
  const DType dtype = Require(self.scalar_type(), vm::kNumbers);
  TORCH_CHECK(bins > 0, "bins must be > 0");
  double low = least.toDouble();
  double high = greatest.toDouble();
  if (low == high && self.numel() > 0) {
    const auto [lowest, highest] = at::aminmax(self);
    low = Item(lowest).toDouble();
    high = Item(highest).toDouble();
  }
  if (low == high) {
    // Beside a large number, 1 would round away.
    const double margin = std::max(1.0, std::abs(low) * 0x1p-20);
    low -= margin;
    high += margin;
  }
  TORCH_CHECK(std::isfinite(low) && std::isfinite(high), "torch.histc: range of [", low, ", ", high, "] is not finite");
  TORCH_CHECK(low < high, "torch.histc: max must be larger than min");

  const DType type = vm::IsFloat(dtype) ? vm::ValueType(dtype) : DTypeOf(WidestFloat(self));
  const Tensor counts = Zeros({bins}, self.options().dtype(self.numel() <= INT32_MAX ? at::kInt : at::kLong));
  Kernel k(self);
  const Value x = cast(k.Load(self), type);
  const Value start = k.Real(low, type);
  const Value is_above = x >= start;
  const Value inside = is_above & (x <= k.Real(high, type));
  const Value scaled = (x - start) * k.Real(double(bins), type);
  const Value place = cast(scaled / k.Real(high - low, type), NPUKIT_INT64);
  const Value bin = maximum(minimum(place, k.Integer(bins - 1)), 0);
  k.Atomic(NPUKIT_SUM, k.At(counts, {bin}), 1, inside);
  k.Launch();
  return Converted(counts, self.scalar_type());
} catch (const Declined&) {
  if (!at::isIntegralType(self.scalar_type(), false)) {
    throw;
  }
  // The CPU has no kernel for integers to fall back to.
  return at::histc(self.to(at::kDouble), bins, least, greatest).to(self.dtype());
}

}  // namespace npukit::aten

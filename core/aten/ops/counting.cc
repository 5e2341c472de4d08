// Ops that add each element to a bin that it chooses.
#include <ATen/ops/aminmax.h>
#include <ATen/ops/histc.h>
#include <torch/library.h>

#include "core/aten/launch/fallback.h"
#include "core/aten/ops/common.h"

namespace npukit::aten {
namespace {

// Adds each row of `weight` that `indices` names, times its share, to the row of `sums` that `bags` names. Returns
// false, having changed nothing, if the driver declines.
bool TryAddToBags(const Tensor& sums, const Tensor& weight, const Tensor& indices, const Tensor& bags,
                  const OptionalTensor& counts, const OptionalTensor& shares) {
  static runtime::Name& name = runtime::Intern("_embedding_bag");
  TORCH_CHECK(sums.dim() == 2 && weight.dim() == 2 && sums.size(1) == weight.size(1), "expected rows of one length");
  try {
    const OpScope scope(name);
    Kernel k(sums, {indices.numel(), sums.size(1)});
    const auto [entry, column] = k.axes<2>();
    const auto of_entry = [&k, entry = entry](const Tensor& tensor) { return k.Load(k.At(tensor, {entry})); };
    const Value wanted = IsGiven(counts) ? of_entry(*counts) : Value{};
    const Value row = of_entry(indices);
    const Value exists = k.Check(row, weight.size(0), wanted);
    const Value bag = of_entry(bags);
    const Value valid = k.Check(bag, sums.size(0), exists);
    const Value term = k.Load(k.At(weight, {row, column}), valid);
    const Value weighted = IsGiven(shares) ? term * of_entry(*shares) : term;
    k.Atomic(NPUKIT_SUM, k.At(sums, {bag, column}), weighted, valid);
    k.Launch();
    return true;
  } catch (const Declined&) {
    return false;
  } catch (const runtime::Error& error) {
    Rethrow(error);
  }
}

TORCH_LIBRARY_FRAGMENT(npukit, m) {
  m.def(
      "_try_add_to_bags(Tensor(a!) sums, Tensor weight, Tensor indices, Tensor bags, Tensor? counts, Tensor? shares) "
      "-> bool",
      torch::dispatch(c10::DispatchKey::PrivateUse1, &TryAddToBags));
}

}  // namespace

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

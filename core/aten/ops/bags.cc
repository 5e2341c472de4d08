// The sums of embedding bags, with no copy of the rows that they add. Each op here returns what says so, having changed
// nothing, if the driver declines.
#include <torch/library.h>

#include "core/aten/launch/named_kernel.h"
#include "core/aten/ops/common.h"

namespace npukit::aten {
namespace {

template <class Attempt>
auto UnlessDeclined(const Attempt& attempt) -> decltype(attempt()) {
  static runtime::Name& name = runtime::Intern("_embedding_bag");
  try {
    const OpScope scope(name);
    return attempt();
  } catch (const Declined&) {
    return {};
  } catch (const runtime::Error& error) {
    Rethrow(error);
  }
}

// Adds each row of `weight` that `indices` names, times its share, to the row of `sums` that `bags` names.
bool TryAddToBags(const Tensor& sums, const Tensor& weight, const Tensor& indices, const Tensor& bags,
                  const OptionalTensor& counts, const OptionalTensor& shares) {
  TORCH_CHECK(sums.dim() == 2 && weight.dim() == 2 && sums.size(1) == weight.size(1), "expected rows of one length");
  return UnlessDeclined([&] {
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
  });
}

// What "sum_bags" takes, and what the gradient needs.
struct Bags {
  Bags(const Tensor& indices, const Tensor& offsets, int64_t count)
      : count(count),
        bounds(NewTensor({count + 1}, indices.options().dtype(at::kLong))),
        rows(NewTensor(indices.sizes(), bounds.options())),
        owners(NewTensor(indices.sizes(), indices.options())),
        sizes(NewTensor(offsets.sizes(), indices.options())) {}

  // Returns how many bags but the first begin at each entry.
  Tensor ReadOffsets(const Tensor& offsets) const {
    const Tensor beginnings = Zeros(rows.sizes(), rows.options().dtype(at::kInt));
    Kernel k(offsets, {count});
    const Affine bag = k.axis(0);
    const Value total = k.Integer(rows.numel());
    const Value number = k.Index(bag);
    const Value begin = cast(k.Load(k.At(offsets, {bag})), NPUKIT_INT64);
    const Value has_next = k.Inside(bag + 1, offsets.numel());
    const Value end = where(has_next, k.Load(k.At(offsets, {bag + 1}), has_next), total);
    k.Assert((number > 0) | (begin == 0), "offsets[0] has to be 0: the first bag starts at the first index");
    k.Assert(maximum(begin, end) <= total, "offsets[-1] can not be greater than input's length");
    k.Assert((begin <= end) | (begin > total), "offsets must not decrease");
    k.Store(k.At(bounds, {bag}), begin, number == 0);
    k.Store(k.At(bounds, {bag + 1}), end);
    k.Store(k.At(sizes, {bag}), end - begin);
    k.Atomic(NPUKIT_SUM, k.At(beginnings, {begin}), 1, (number > 0) & (begin >= 0) & (begin < total));
    k.Launch();
    if (count < offsets.numel()) {
      sizes.select(0, count).zero_();
    }
    return beginnings;
  }

  // An entry that is padding gets a row that the kernel leaves out.
  void ReadIndices(const Tensor& indices, const Tensor& beginnings, int64_t weights, int64_t padding) const {
    Kernel k(indices, indices.sizes(), 1);
    const Value owner = k.code.Scan(NPUKIT_SUM, k.Load(beginnings));
    const Value row = cast(k.Load(indices), NPUKIT_INT64);
    const Value is_in_bag = k.Index(k.axis(0)) < k.Load(k.At(bounds, {count}));
    const Value exists = k.Check(row, weights, is_in_bag);
    k.Store(owners, owner);
    if (padding < 0) {
      k.Store(rows, row);
    } else {
      const Value is_padding = exists & (row == k.Integer(padding));
      k.Store(rows, where(is_padding, -1, row));
      k.Atomic(NPUKIT_SUM, k.At(sizes, {owner}), -1, is_padding);
    }
    k.Launch();
  }

  int64_t count;
  Tensor bounds;
  Tensor rows;
  Tensor owners;  // The bag of each entry.
  Tensor sizes;
};

// The sums or means, the bag of each entry, and the size of each bag. The indices and the offsets have one dtype.
std::vector<Tensor> TrySumBags(const Tensor& weight, const Tensor& indices, const Tensor& offsets, bool averages,
                               const OptionalTensor& shares, bool includes_last, int64_t padding) {
  return UnlessDeclined([&]() -> std::vector<Tensor> {
    const int64_t count = offsets.numel() - (includes_last ? 1 : 0);
    const bool has_odd_shares = IsGiven(shares) && shares->sizes() != indices.sizes();
    if (indices.dim() != 1 || offsets.dim() != 1 || has_odd_shares || count < 1 || count > INT32_MAX ||
        indices.numel() == 0 || weight.numel() == 0) {
      return {};
    }
    const Bags bags(indices, offsets, count);
    const Tensor out = NewTensor({count, weight.size(1)}, weight.options());
    const Tensor sums = averages ? NewLike(out, Widened(out.scalar_type())) : out;
    const Tensor factors = shares.value_or(Tensor());
    const OperandsOf<kernels::SumBags> operands = {
        .out = sums, .table = weight, .indices = bags.rows, .bounds = bags.bounds, .shares = factors};
    if (!HasNamedKernel<kernels::SumBags>(operands, {})) {
      return {};
    }
    bags.ReadIndices(indices, bags.ReadOffsets(offsets), weight.size(0), padding);
    if (!TryNamedKernel<kernels::SumBags>(operands)) {
      return {};
    }
    if (averages) {
      Kernel k(out);
      const Value size = maximum(k.Load(k.At(bags.sizes, {k.axis(0)})), 1);
      k.Store(out, k.Load(sums) / cast(size, ValueTypeOf(sums)));
      k.Launch();
    }
    return {out, bags.owners, bags.sizes};
  });
}

TORCH_LIBRARY_FRAGMENT(npukit, m) {
  m.def(
      "_try_add_to_bags(Tensor(a!) sums, Tensor weight, Tensor indices, Tensor bags, Tensor? counts, Tensor? shares) "
      "-> bool",
      torch::dispatch(c10::DispatchKey::PrivateUse1, &TryAddToBags));
  m.def(
      "_try_sum_bags(Tensor weight, Tensor indices, Tensor offsets, bool averages, Tensor? shares, bool includes_last, "
      "int padding) -> Tensor[]",
      torch::dispatch(c10::DispatchKey::PrivateUse1, &TrySumBags));
}

}  // namespace
}  // namespace npukit::aten

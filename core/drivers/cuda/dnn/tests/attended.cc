#include "core/drivers/cuda/dnn/tests/attended.h"

namespace npukit::conformance {

Attention::Attention(Case& c, DType dtype, const AttentionSizes& sizes, const Numbers& order) : c(c), sizes(sizes) {
  const auto heads = [&](int64_t count, int64_t rows, int64_t columns) {
    const Numbers all = {sizes.batches, count, rows, columns};
    return c.Strided(dtype, all, StridesInOrder(all, order));
  };
  query = heads(sizes.heads, sizes.queries, sizes.features);
  key = heads(sizes.key_heads, sizes.keys, sizes.features);
  value = heads(sizes.key_heads, sizes.keys, sizes.channels);
  out = heads(sizes.heads, sizes.queries, sizes.channels);
  grad_out = heads(sizes.heads, sizes.queries, sizes.channels);
  const Numbers rows = {sizes.batches, sizes.heads, sizes.queries};
  logsumexp = c.Strided(vm::ValueType(dtype), rows, RowMajor(rows));
}

void Attention::AddMask(DType dtype, const Numbers& distinct) {
  const Numbers all = {sizes.batches, sizes.heads, sizes.queries, sizes.keys};
  Numbers stored = all;
  for (size_t d = 0; d < all.size(); ++d) {
    stored[d] = distinct[d] != 0 ? all[d] : 1;
  }
  Numbers strides = RowMajor(stored);
  for (size_t d = 0; d < all.size(); ++d) {
    strides[d] *= distinct[d];
  }
  mask = c.Strided(dtype, all, strides);
}

void Attention::Hide(int64_t batch, int64_t head, int64_t row, int64_t first_key) {
  for (int64_t column = first_key; column < sizes.keys; ++column) {
    SetElement(*mask, {batch, head, row, column}, -INFINITY);
  }
}

// The reference has no rule for a hidden row. So it gets one that is not hidden, and that has no gradient.
AttentionOutputs Attention::Expected() const {
  AttentionInputs in = {.query = query.InRowMajorOrder(),
                        .key = key.InRowMajorOrder(),
                        .value = value.InRowMajorOrder(),
                        .grad_out = grad_out.InRowMajorOrder(),
                        .mask = mask ? mask->InRowMajorOrder() : Values(),
                        .causal = attributes.causal,
                        .dropout = 0,
                        .is_dropped = {}};
  std::vector<int64_t> hidden;
  for (int64_t row = 0; row * sizes.keys < std::ssize(in.mask); ++row) {
    const int64_t seen = attributes.causal ? std::min(row % sizes.queries + 1, sizes.keys) : sizes.keys;
    const auto first = in.mask.begin() + row * sizes.keys;
    if (std::count(first, first + seen, -INFINITY) == seen) {
      hidden.push_back(row);
      std::fill_n(first, seen, 0);
      std::fill_n(in.grad_out.begin() + row * sizes.channels, sizes.channels, 0);
    }
  }
  AttentionOutputs expected = AttentionReference(sizes, in);
  for (const int64_t row : hidden) {
    expected.logsumexp[row] = -INFINITY;
    std::fill_n(expected.out.begin() + row * sizes.channels, sizes.channels, 0);
  }
  return expected;
}

void Attention::CheckForward() {
  const bool is_taken = c.Run<kernels::AttentionV2>({.out = &out,
                                                     .logsumexp = &logsumexp,
                                                     .query = &query,
                                                     .key = &key,
                                                     .value = &value,
                                                     .mask = mask ? &*mask : nullptr},
                                                    attributes, {.seed = 0, .offset = 0, .key_length = sizes.keys});
  REQUIRE_MESSAGE(is_taken, c.session.refusal);
  const AttentionOutputs expected = Expected();
  CompareAll(c, "out", out, expected.out, 1);
  size_t row = 0;
  ForEachIndex(logsumexp.sizes, [&](const Numbers& at) {
    const double wanted = expected.logsumexp[row++];
    c.Compare("logsumexp", logsumexp, at, wanted, std::isinf(wanted) ? 0 : 1);
  });
}

void Attention::CheckBackward() {
  CheckForward();
  const auto like = [&](const Array& array) {
    return std::ranges::count(array.strides, 0) > 0 ? c.Strided(array.dtype, array.sizes, RowMajor(array.sizes))
                                                    : array;
  };
  Array grad_query = like(query);
  Array grad_key = like(key);
  Array grad_value = like(value);
  const bool is_taken =
      c.Run<kernels::AttentionBackwardV2>({.grad_query = &grad_query,
                                           .grad_key = &grad_key,
                                           .grad_value = &grad_value,
                                           .grad_out = &grad_out,
                                           .out = &out,
                                           .logsumexp = &logsumexp,
                                           .query = &query,
                                           .key = &key,
                                           .value = &value,
                                           .mask = mask ? &*mask : nullptr},
                                          {.scale = attributes.scale, .causal = attributes.causal}, {});
  REQUIRE_MESSAGE(is_taken, c.session.refusal);
  const AttentionOutputs expected = Expected();
  CompareAll(c, "grad_query", grad_query, expected.grad_query, 4);
  CompareAll(c, "grad_key", grad_key, expected.grad_key, 8);
  CompareAll(c, "grad_value", grad_value, expected.grad_value, 8);
}

std::vector<const Array*> Attention::ForwardOperands() const {
  return {&out, &logsumexp, &query, &key, &value, mask ? &*mask : nullptr};
}

kernels::Request Attention::ForwardRequest(int64_t offset) const {
  return {kernels::AttentionV2{}, attributes, {.seed = 5, .offset = offset, .key_length = sizes.keys}};
}

Planned Attention::PlanForward() const { return {c.session, ForwardRequest(), ForwardOperands()}; }

Planned Attention::PlanBackward() const {
  std::vector<const Array*> arrays = ForwardOperands();
  arrays.insert(arrays.begin(), {&query, &key, &value, &grad_out});
  const kernels::AttentionBackwardV2::Attributes same = {
      .scale = attributes.scale, .causal = attributes.causal, .dropout = attributes.dropout};
  return {c.session, {kernels::AttentionBackwardV2{}, same, {}}, arrays};
}

}  // namespace npukit::conformance

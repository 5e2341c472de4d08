#include "core/conformance/attention.h"

#include "core/vm/arithmetic.h"

namespace npukit::conformance {
namespace {

using Values = std::vector<double>;  // In row-major order.

constexpr double kScale = 0.7;
constexpr int64_t kSeedAndOffset = 12;

struct Inputs {
  Values query, key, value, grad_out;
  Values mask;  // Empty if there is none.
  bool causal;
  double dropout;
};

struct Outputs {
  Values out, logsumexp, grad_query, grad_key, grad_value;
};

// Adds what one query gives. `row` counts the queries of all heads and batches.
void AddRow(const AttentionSizes& sizes, const Inputs& in, int64_t row, Outputs& sums) {
  const auto [batches, heads, key_heads, queries, keys, features, channels] = sizes;
  const int64_t first_key = row / queries / (heads / key_heads) * keys;
  const int64_t seen = in.causal ? std::min(row % queries + 1, keys) : keys;
  Values weights(seen);
  Values slopes(seen);
  double total = 0;
  double total_slope = 0;
  for (int64_t s = 0; s < seen; ++s) {
    double score = in.mask.empty() ? 0 : in.mask[row * keys + s];
    for (int64_t e = 0; e < features; ++e) {
      score += kScale * in.query[row * features + e] * in.key[(first_key + s) * features + e];
    }
    weights[s] = std::exp(score);
    total += weights[s];
  }
  sums.logsumexp[row] = std::log(total);
  for (int64_t s = 0; s < seen; ++s) {
    weights[s] /= total;
    if (in.dropout && vm::Philox(kSeedAndOffset, kSeedAndOffset, row * keys + s) < in.dropout * 0x1p32) {
      continue;
    }
    const double kept = weights[s] / (1 - in.dropout);
    for (int64_t i = 0; i < channels; ++i) {
      const int64_t of_query = row * channels + i;
      const int64_t of_key = (first_key + s) * channels + i;
      sums.out[of_query] += kept * in.value[of_key];
      slopes[s] += kept * in.value[of_key] * in.grad_out[of_query];
      sums.grad_value[of_key] += kept * in.grad_out[of_query];
    }
    total_slope += slopes[s];
  }
  for (int64_t s = 0; s < seen; ++s) {
    const double grad_score = kScale * (slopes[s] - weights[s] * total_slope);
    for (int64_t e = 0; e < features; ++e) {
      const int64_t of_query = row * features + e;
      const int64_t of_key = (first_key + s) * features + e;
      sums.grad_query[of_query] += grad_score * in.key[of_key];
      sums.grad_key[of_key] += grad_score * in.query[of_query];
    }
  }
}

Outputs Reference(const AttentionSizes& sizes, const Inputs& in) {
  const int64_t rows = sizes.batches * sizes.heads * sizes.queries;
  Outputs sums = {.out = Values(in.grad_out.size()),
                  .logsumexp = Values(rows),
                  .grad_query = Values(in.query.size()),
                  .grad_key = Values(in.key.size()),
                  .grad_value = Values(in.value.size())};
  for (int64_t row = 0; row < rows; ++row) {
    AddRow(sizes, in, row, sums);
  }
  return sums;
}

void CompareAll(const Case& c, const char* name, const Array& array, const Values& expected, double scale) {
  size_t next = 0;
  ForEachIndex(array.sizes, [&](const Numbers& at) { c.Compare(name, array, at, expected[next++], scale); });
}

}  // namespace

void CheckAttention(Case& c, const AttentionSizes& sizes, bool backward) {
  const auto [batches, heads, key_heads, queries, keys, features, channels] = sizes;
  const bool causal = c.Varies();
  const bool is_masked = c.Varies();
  const double dropout = c.Varies() ? 0.25 : 0;
  const DType dtype = c.Float();
  Array q = c.New(dtype, {batches, heads, queries, features});
  Array k = c.New(dtype, {batches, key_heads, keys, features});
  Array v = c.New(dtype, {batches, key_heads, keys, channels});
  Array out = c.New(dtype, {batches, heads, queries, channels});
  Array log_sum = c.New(vm::ValueType(dtype), {batches, heads, queries});
  Array grad = c.New(dtype, out.sizes);
  Array dq = q;
  Array dk = k;
  Array dv = v;
  Array mask = is_masked ? c.New(c.Float(), {batches, heads, queries, keys}) : Array();
  if (is_masked && c.Varies()) {
    mask.strides[Pick(c.random, 0, 1)] = 0;
  }
  if (c.Varies(4)) {
    k.strides[0] = v.strides[0] = 0;
  }

  const kernels::Attention::Attributes attributes = {.scale = kScale, .causal = causal, .dropout = dropout};
  const kernels::Attention::Scalars scalars = {.seed = kSeedAndOffset, .offset = kSeedAndOffset};
  Array* given_mask = is_masked ? &mask : nullptr;
  if (!c.Run<kernels::Attention>(
          {.out = &out, .logsumexp = &log_sum, .query = &q, .key = &k, .value = &v, .mask = given_mask}, attributes,
          scalars)) {
    return;
  }
  if (backward) {
    --c.session.passed;  // The forward pass only gave the inputs.
    const kernels::AttentionBackward::Operands<Array*> operands = {.grad_query = &dq,
                                                                   .grad_key = &dk,
                                                                   .grad_value = &dv,
                                                                   .grad_out = &grad,
                                                                   .out = &out,
                                                                   .logsumexp = &log_sum,
                                                                   .query = &q,
                                                                   .key = &k,
                                                                   .value = &v,
                                                                   .mask = given_mask};
    if (!c.Run<kernels::AttentionBackward>(operands, attributes, scalars)) {
      return;
    }
  }

  const Outputs expected = Reference(sizes, {.query = q.InRowMajorOrder(),
                                             .key = k.InRowMajorOrder(),
                                             .value = v.InRowMajorOrder(),
                                             .grad_out = grad.InRowMajorOrder(),
                                             .mask = is_masked ? mask.InRowMajorOrder() : Values(),
                                             .causal = causal,
                                             .dropout = dropout});
  CompareAll(c, "logsumexp", log_sum, expected.logsumexp, 1);
  CompareAll(c, "out", out, expected.out, 1);
  if (!backward) {
    return;
  }
  CompareAll(c, "grad_query", dq, expected.grad_query, 4);
  CompareAll(c, "grad_key", dk, expected.grad_key, 8);
  CompareAll(c, "grad_value", dv, expected.grad_value, 8);
}

}  // namespace npukit::conformance

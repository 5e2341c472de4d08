#include "core/conformance/attention_reference.h"

namespace npukit::conformance {
namespace {

// Adds what one query gives. `row` counts the queries of all heads and batches.
void AddRow(const AttentionSizes& sizes, const AttentionInputs& in, int64_t row, AttentionOutputs& sums) {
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
      score += kAttentionScale * in.query[row * features + e] * in.key[(first_key + s) * features + e];
    }
    weights[s] = std::exp(score);
    total += weights[s];
  }
  sums.logsumexp[row] = std::log(total);
  for (int64_t s = 0; s < seen; ++s) {
    weights[s] /= total;
    if (in.dropout > 0 && in.is_dropped(row * keys + s)) {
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
    const double grad_score = kAttentionScale * (slopes[s] - weights[s] * total_slope);
    for (int64_t e = 0; e < features; ++e) {
      const int64_t of_query = row * features + e;
      const int64_t of_key = (first_key + s) * features + e;
      sums.grad_query[of_query] += grad_score * in.key[of_key];
      sums.grad_key[of_key] += grad_score * in.query[of_query];
    }
  }
}

}  // namespace

AttentionOutputs AttentionReference(const AttentionSizes& sizes, const AttentionInputs& in) {
  const int64_t rows = sizes.batches * sizes.heads * sizes.queries;
  AttentionOutputs sums = {.out = Values(in.grad_out.size()),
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

}  // namespace npukit::conformance

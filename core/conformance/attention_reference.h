// Attention and its gradients by their definition, in double.
#pragma once

#include "core/conformance/operands.h"

namespace npukit::conformance {

using Values = std::vector<double>;  // In row-major order.

inline constexpr double kAttentionScale = 0.7;

struct AttentionSizes {
  int64_t batches, heads, key_heads, queries, keys, features, channels;
};

struct AttentionInputs {
  Values query, key, value, grad_out;
  Values mask;  // Empty if there is none.
  bool causal;
  double dropout;
  std::function<bool(int64_t score)> is_dropped;
};

struct AttentionOutputs {
  Values out, logsumexp, grad_query, grad_key, grad_value;
};

AttentionOutputs AttentionReference(const AttentionSizes& sizes, const AttentionInputs& in);

void CompareAll(const Case& c, const char* name, const Array& array, const Values& expected, double scale);

}  // namespace npukit::conformance

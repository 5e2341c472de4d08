// The kernels "attention" and "attention_backward" against their definition, in double.
#pragma once

#include "core/conformance/operands.h"

namespace npukit::conformance {

struct AttentionSizes {
  int64_t batches, heads, key_heads, queries, keys, features, channels;
};

void CheckAttention(Case& c, const AttentionSizes& sizes, bool backward);

}  // namespace npukit::conformance

// The kernels "attention" and "attention_backward" against their definition, in double.
#pragma once

#include "core/conformance/attention_reference.h"

namespace npukit::conformance {

void CheckAttention(Case& c, const AttentionSizes& sizes, bool backward);

void CheckAttentionV2(Case& c);
void CheckAttentionBackwardV2(Case& c);

}  // namespace npukit::conformance

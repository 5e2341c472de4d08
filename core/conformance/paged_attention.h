// Attention over pages of keys against its definition, in double.
#pragma once

#include "core/conformance/operands.h"

namespace npukit::conformance {

void CheckPagedAttention(Case& c);

}  // namespace npukit::conformance

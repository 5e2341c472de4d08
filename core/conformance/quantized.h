// The products of quantised operands against their definitions, in double.
#pragma once

#include "core/conformance/operands.h"

namespace npukit::conformance {

void CheckQuantizedMatmul(Case& c);
void CheckIntegerMatmul(Case& c);

}  // namespace npukit::conformance

// float8 as a storage dtype. A driver sees bytes, and programs convert them.
#pragma once

#include "core/aten/ops/prelude.h"

namespace npukit::aten {

// Whether the two differ in dtype, and one is a float8 with a sign and a mantissa.
bool IsFloat8Conversion(const Tensor& target, const Tensor& source);
// It rounds and overflows as the CPU does.
void ConvertFloat8(const Tensor& target, const Tensor& source);

}  // namespace npukit::aten

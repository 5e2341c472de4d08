// Which keys a query of attention has to read.
#pragma once

#include "core/drivers/host/simd/simd.h"

namespace npukit::host {

struct KeySpan {
  int64_t first;
  int64_t end;
};

// For one row of a mask: all but the keys at its ends that get no weight, because their mask is -infinity or near the
// least float32. If it hides every key, they have equal weights or none, and so all are needed.
KeySpan UnhiddenKeys(const Matrix& mask);

}  // namespace npukit::host

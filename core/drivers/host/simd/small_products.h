// Matrix products that are too narrow to repay packing.
#pragma once

#include "core/drivers/host/simd/simd.h"

namespace npukit::host {

// c = a @ b for each of a batch, in float32. The rows of `b` and `c` are contiguous, and nothing past them is touched.
struct SmallProducts {
  Matrix a;
  Matrix b;
  Matrix c;
  int64_t count;
  int64_t a_step;  // From each matrix to the next, in elements.
  int64_t b_step;
  int64_t c_step;
};
void MultiplySmall(const SmallProducts& products);

}  // namespace npukit::host

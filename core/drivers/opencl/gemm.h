#pragma once

#include <array>

#include "core/drivers/opencl/stream.h"

namespace npukit::opencl {

// A batch of c = alpha * a @ b in float32 or float64, by CLBlast.
//
// CLBlast has a direct kernel for small products, and an indirect one that works on padded copies. Its batched routine
// is used only for the first: with the second, it ignores the offset and the batch stride of a matrix that needs no
// padding, and it allocates the copies itself.
struct Gemm {
  struct Matrix {
    size_t leading, batch_stride;
    bool transposed;
  };
  enum { kC, kA, kB };

  // The bytes that the copies need, wherever the matrices lie. With the direct kernel, 0.
  uint64_t ScratchSize(const Device& device) const;
  // `scratch` has exactly that size.
  void Launch(Stream& stream, uint64_t id, const std::array<npukit_buffer, 3>& buffers,
              const npukit_buffer& scratch) const;

  bool is_double;
  size_t batches, rows, columns, depth;
  double alpha;
  std::array<Matrix, 3> matrices;  // c is never transposed.
};

}  // namespace npukit::opencl

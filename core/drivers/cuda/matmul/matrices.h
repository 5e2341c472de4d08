#pragma once

#include <optional>

#include "core/drivers/kit/signature.h"

namespace npukit::cuda::matmul {

// A batch of matrices, in an operand or in the workspace. A dimension of size 1 has the stride 0.
struct Matrices {
  static constexpr int kWorkspace = -1;

  // The operand must have three dimensions.
  static Matrices Of(const kit::Signature& signature, int operand);

  Matrices Transposed() const;
  // The same elements as one matrix, if each matrix's rows go on where those of the one before end.
  std::optional<Matrices> Stacked() const;
  // A place for a copy without gaps, at `offset` in the workspace. It holds a broadcast batch only once.
  Matrices Dense(vm::DType new_dtype, uint64_t offset) const;

  // The leading dimension, if cuBLAS can take them as column-major matrices.
  std::optional<int64_t> Leading() const;
  // Whether cuBLAS should take their transpose. That makes a vector a column, so that its stride spoils no alignment.
  bool IsRowMajor() const;
  bool SuitsCublas() const { return Leading() || IsRowMajor(); }
  bool HasLayoutOf(const Matrices& other) const;

  // In bytes, of the start of every matrix.
  uint32_t AlignmentOfEach() const;
  // The bytes from the first element to the end of the last.
  uint64_t Extent() const;
  npukit_buffer BufferIn(const npukit_kernel_launch& launch) const;

  vm::DType dtype;
  int64_t batches;
  int64_t rows;
  int64_t columns;
  int64_t batch_stride;
  int64_t row_stride;
  int64_t column_stride;
  uint32_t alignment;  // In bytes, of the first element.
  int operand;         // Or kWorkspace.
  uint64_t workspace_offset;
};

}  // namespace npukit::cuda::matmul

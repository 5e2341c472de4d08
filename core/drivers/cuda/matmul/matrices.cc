#include "core/drivers/cuda/matmul/matrices.h"

#include <numeric>
#include <utility>

namespace npukit::cuda::matmul {
namespace {

int64_t StrideFor(int64_t size, int64_t stride) { return size == 1 ? 0 : stride; }

}  // namespace

Matrices Matrices::Of(const kit::Signature& signature, int operand) {
  const kit::Sizes& sizes = signature.SizesOf(operand, 3);
  const kit::Operand& given = signature.operands[operand];
  return {.dtype = given.dtype,
          .batches = sizes[0],
          .rows = sizes[1],
          .columns = sizes[2],
          .batch_stride = StrideFor(sizes[0], given.strides[0]),
          .row_stride = StrideFor(sizes[1], given.strides[1]),
          .column_stride = StrideFor(sizes[2], given.strides[2]),
          .alignment = given.alignment,
          .operand = operand,
          .workspace_offset = 0};
}

Matrices Matrices::Transposed() const {
  Matrices transposed = *this;
  std::swap(transposed.rows, transposed.columns);
  std::swap(transposed.row_stride, transposed.column_stride);
  return transposed;
}

std::optional<Matrices> Matrices::Stacked() const {
  if (rows > 1 && batch_stride != rows * row_stride) {
    return std::nullopt;
  }
  Matrices stacked = *this;
  stacked.batches = 1;
  stacked.rows = batches * rows;
  stacked.batch_stride = 0;
  stacked.row_stride = rows == 1 ? batch_stride : row_stride;
  return stacked;
}

Matrices Matrices::Dense(vm::DType new_dtype, uint64_t offset) const {
  // The copy then reads and writes along the same dimension.
  const bool is_column_major = row_stride != 0 && row_stride < column_stride;
  Matrices dense = *this;
  dense.dtype = new_dtype;
  dense.batch_stride = batch_stride == 0 ? 0 : rows * columns;
  dense.row_stride = StrideFor(rows, is_column_major ? 1 : columns);
  dense.column_stride = StrideFor(columns, is_column_major ? rows : 1);
  dense.alignment = NPUKIT_VECTOR_BYTES;
  dense.operand = kWorkspace;
  dense.workspace_offset = offset;
  return dense;
}

std::optional<int64_t> Matrices::Leading() const {
  const int64_t leading = columns == 1 ? rows : column_stride;
  const bool is_column_major = (rows == 1 || row_stride == 1) && leading >= rows;
  // Before CUDA 13.2, some kernels count a leading dimension's bytes in 32 bits, and give wrong results.
  const bool is_small_enough = leading <= INT32_MAX / vm::SizeOf(dtype) && columns <= INT32_MAX && batches <= INT32_MAX;
  return is_column_major && is_small_enough ? std::optional(leading) : std::nullopt;
}

bool Matrices::IsRowMajor() const { return Transposed().Leading() && (rows == 1 || !Leading()); }

bool Matrices::HasLayoutOf(const Matrices& other) const {
  return dtype == other.dtype && batch_stride == other.batch_stride && row_stride == other.row_stride &&
         column_stride == other.column_stride;
}

uint32_t Matrices::AlignmentOfEach() const { return std::gcd(alignment, batch_stride * vm::SizeOf(dtype)); }

uint64_t Matrices::Extent() const {
  const int64_t last = (batches - 1) * batch_stride + (rows - 1) * row_stride + (columns - 1) * column_stride;
  return (last + 1) * vm::SizeOf(dtype);
}

npukit_buffer Matrices::BufferIn(const npukit_kernel_launch& launch) const {
  npukit_buffer buffer = operand == kWorkspace ? launch.workspace : launch.buffers[operand];
  buffer.offset += workspace_offset;
  buffer.extent = Extent();
  return buffer;
}

}  // namespace npukit::cuda::matmul

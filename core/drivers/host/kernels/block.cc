#include "core/drivers/host/kernels/block.h"

#include <algorithm>

namespace npukit::host {
namespace {

constexpr int64_t kDepth = 256, kWidth = kPanelWidth;

// The matrix as plain values with padded rows.
Matrix Pack(Scratch& scratch, const Matrix& source) {
  const DType type = vm::ValueType(source.dtype);
  const int64_t pitch = RoundUp(source.columns, kProductColumns);
  std::byte* data = scratch.Reserve(source.rows * pitch * vm::SizeOf(type));
  ReadMatrix(source, data, pitch);
  return {data, type, source.rows, source.columns, pitch, 1};
}

}  // namespace

void AddAnyProduct(const Matrix& a, const Matrix& b, void* c, int64_t pitch) {
  thread_local Scratch left_scratch, right_scratch;
  const bool thin = a.rows <= kThinRows && a.dtype != NPUKIT_FLOAT64 && (b.row_stride == 1 || b.column_stride == 1);
  const int64_t depth = thin ? 16 * kDepth : kDepth;
  for (int64_t k = 0; k < a.columns; k += depth) {
    Matrix left = a.Block(0, k, a.rows, std::min(depth, a.columns - k));
    if (!IsPlain(left.dtype) || (thin && left.column_stride != 1)) left = Pack(left_scratch, left);
    if (thin) {
      AddThinProduct(left, b.Block(k, 0, left.columns, b.columns), static_cast<float*>(c), pitch);
      continue;
    }
    for (int64_t column = 0; column < b.columns; column += kWidth) {
      Matrix right = b.Block(k, column, left.columns, std::min(kWidth, b.columns - column));
      const bool ready = IsPlain(right.dtype) && right.column_stride == 1 && right.row_stride <= 2 * kWidth &&
                         right.columns % kProductColumns == 0;
      if (!ready) right = Pack(right_scratch, right);
      if (left.dtype == NPUKIT_FLOAT64) {
        AddDoubleProduct(left, right, static_cast<double*>(c) + column, pitch);
      } else {
        MultiplyPanel(
            {left, right.data, right.row_stride, right.columns, static_cast<float*>(c) + column, pitch, true});
      }
    }
  }
}

}  // namespace npukit::host

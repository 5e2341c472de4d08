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
    Matrix left = a.Submatrix(0, k, a.rows, std::min(depth, a.columns - k));
    if (!IsPlain(left.dtype) || (thin && left.column_stride != 1)) left = Pack(left_scratch, left);
    if (thin) {
      AddThinProduct(left, b.Submatrix(k, 0, left.columns, b.columns), static_cast<float*>(c), pitch);
      continue;
    }
    for (int64_t column = 0; column < b.columns; column += kWidth) {
      Matrix right = b.Submatrix(k, column, left.columns, std::min(kWidth, b.columns - column));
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

RightSide::RightSide(Scratch& scratch, const Matrix& source, int64_t left_rows) : source_(source) {
  if (left_rows <= kThinRows) return;
  panels_ = scratch.Reserve(source.rows * RoundUp(source.columns, kWidth) * ValueSize(source.dtype));
  for (int64_t column = 0; column < source.columns; column += kWidth) {
    const Matrix panel = Panel(column, source.rows, source.columns);
    ReadMatrix(source.Submatrix(0, column, panel.rows, panel.columns), panel.data, kWidth);
  }
}

Matrix RightSide::Panel(int64_t column, int64_t rows, int64_t columns) const {
  std::byte* data = panels_ + column * source_.rows * ValueSize(source_.dtype);
  return {data, vm::ValueType(source_.dtype), rows, std::min(kWidth, columns - column), kWidth, 1};
}

void RightSide::Multiply(const Matrix& a, int64_t columns, void* c, int64_t pitch, bool adds) const {
  const bool wide = a.dtype == NPUKIT_FLOAT64;
  if (!adds && (wide || !panels_)) std::memset(c, 0, a.rows * pitch * ValueSize(a.dtype));
  if (!panels_) return AddAnyProduct(a, source_.Submatrix(0, 0, a.columns, columns), c, pitch);
  for (int64_t column = 0; column < columns; column += kWidth) {
    const Matrix b = Panel(column, a.columns, columns);
    wide ? AddDoubleProduct(a, b, static_cast<double*>(c) + column, pitch)
         : MultiplyPanel({a, b.data, kWidth, b.columns, static_cast<float*>(c) + column, pitch, adds});
  }
}

}  // namespace npukit::host

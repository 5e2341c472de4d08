// Cache-sized matrices of values, and arithmetic on them.
#pragma once

#include <algorithm>
#include <cstring>

#include "core/drivers/host/memory.h"
#include "core/drivers/host/simd/simd.h"

namespace npukit::host {

// Up to this many rows, a product is bound by reading its right side.
inline constexpr int64_t kThinRows = 8;

template <class T>
inline constexpr DType kTypeOf = sizeof(T) == 8 ? NPUKIT_FLOAT64 : NPUKIT_FLOAT32;

// The size of the fewest equal parts that are no longer than `most`.
constexpr int64_t EvenPart(int64_t size, int64_t most, int64_t multiple) {
  return std::min(size, RoundUp(CeilDiv(size, CeilDiv(size, most)), multiple));
}

// Adds a @ b, of any float dtype and layout, to values whose rows are padded to kProductColumns.
void AddAnyProduct(const Matrix& a, const Matrix& b, void* c, int64_t pitch);

// The right side of several products. If they have enough rows to repay it, it is packed, once.
class RightSide {
 public:
  RightSide(Scratch& scratch, const Matrix& source, int64_t left_rows);

  // As AddAnyProduct, with the corner that has as many rows as `a` has columns. It may also replace what `c` holds.
  void Multiply(const Matrix& a, int64_t columns, void* c, int64_t pitch, bool adds) const;

 private:
  Matrix Panel(int64_t column, int64_t rows, int64_t columns) const;

  const Matrix source_;
  std::byte* panels_ = nullptr;
};

// One number as the argument of a loop.
template <class T>
struct Constant {
  explicit Constant(double value) { std::fill(std::begin(lanes), std::end(lanes), T(value)); }
  operator Tile() const { return Tile::Splat(lanes); }
  T lanes[kVectorBytes / sizeof(T)];
};

// Floats or doubles in a thread's scratch space, with padded rows.
template <class T>
struct ValueBlock {
  ValueBlock(Scratch& scratch, int64_t rows, int64_t columns)
      : rows(rows), columns(columns), pitch(RoundUp(columns, kProductColumns)), data(scratch.Reserve<T>(size())) {}
  ValueBlock(T* data, int64_t rows, int64_t columns)
      : rows(rows), columns(columns), pitch(RoundUp(columns, kProductColumns)), data(data) {}

  size_t size() const { return rows * pitch; }
  T* row(int64_t i) const { return data + i * pitch; }
  Matrix matrix() const { return {reinterpret_cast<std::byte*>(data), kTypeOf<T>, rows, columns, pitch, 1}; }
  ValueBlock Rows(int64_t first, int64_t count) const { return {row(first), count, columns}; }
  operator Tile() const { return Tile::Dense(data); }

  void Clear() { std::memset(data, 0, size() * sizeof(T)); }
  void AddProduct(const Matrix& a, const Matrix& b) { AddAnyProduct(a, b, data, pitch); }
  void Multiply(const ValueBlock& a, const RightSide& b, bool adds) {
    b.Multiply(a.matrix(), columns, data, pitch, adds);
  }
  void Write(const Matrix& target) const { WriteMatrix(target, data, pitch); }

  void Read(const Matrix& source) {
    if (vm::ValueType(source.dtype) == kTypeOf<T>) return ReadMatrix(source, data, pitch);
    thread_local Scratch scratch;
    const Tile other = Tile::Dense(scratch.Reserve<double>(size()));
    ReadMatrix(source, const_cast<void*>(other.data), pitch);
    FindCast(vm::ValueType(source.dtype), kTypeOf<T>)(data, &other, size());
  }

  // Sets every value, or those of one row, to an instruction's result.
  void Set(vm::Opcode op, Tile a, Tile b = {}, Tile c = {}) {
    const Tile args[] = {a, b, c};
    FindLoop(op, kTypeOf<T>)(data, args, size());
  }
  void UpdateRow(int64_t i, vm::Opcode op, Tile other) {
    const Tile args[] = {Tile::Dense(row(i)), other};
    FindLoop(op, kTypeOf<T>)(row(i), args, columns);
  }

  int64_t rows, columns, pitch;
  T* data;
};

}  // namespace npukit::host

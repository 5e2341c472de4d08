// The matrix products that panels are not for: doubles, and a few rows.
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "core/drivers/host/simd/products.cc"
#include <hwy/foreach_target.h>
// Everything below is compiled once for each instruction set.
#include <algorithm>

#include "core/drivers/host/simd/loops-inl.h"

HWY_BEFORE_NAMESPACE();
namespace npukit::host::HWY_NAMESPACE {
namespace {

constexpr int kVectors = HWY_TARGET <= HWY_AVX3 ? 4 : 2;  // AVX-512 has 32 registers, and the others 16.

// kRows rows of c, kept in registers.
template <int kRows, class T>
void AddStrip(const T* a, int64_t a_row, int64_t a_column, const T* b, int64_t b_row, int64_t depth, T* c,
              int64_t pitch) {
  const hn::ScalableTag<T> d;
  const size_t lanes = hn::Lanes(d);
  hn::Vec<decltype(d)> sums[kRows][kVectors];
#pragma GCC unroll 24
  for (int n = 0; n < kRows * kVectors; ++n) sums[n / kVectors][n % kVectors] = hn::Zero(d);
  for (int64_t k = 0; k < depth; ++k, a += a_column, b += b_row) {
    hn::Vec<decltype(d)> right[kVectors];
#pragma GCC unroll 4
    for (int j = 0; j < kVectors; ++j) right[j] = hn::LoadU(d, b + j * lanes);
#pragma GCC unroll 6
    for (int i = 0; i < kRows; ++i) {
      const auto factor = hn::Set(d, a[i * a_row]);
#pragma GCC unroll 4
      for (int j = 0; j < kVectors; ++j) sums[i][j] = hn::MulAdd(factor, right[j], sums[i][j]);
    }
  }
#pragma GCC unroll 24
  for (int n = 0; n < kRows * kVectors; ++n) {
    T* target = c + n / kVectors * pitch + n % kVectors * lanes;
    hn::StoreU(hn::Add(hn::LoadU(d, target), sums[n / kVectors][n % kVectors]), d, target);
  }
}

void AddDoubleProduct(const Matrix& a, const Matrix& b, double* c, int64_t pitch) {
  using T = double;
  static constexpr decltype(&AddStrip<1, T>) kStrips[] = {AddStrip<1, T>, AddStrip<2, T>, AddStrip<3, T>,
                                                          AddStrip<4, T>, AddStrip<5, T>, AddStrip<6, T>};
  for (int64_t column = 0; column < b.columns; column += kVectors * hn::Lanes(hn::ScalableTag<T>())) {
    for (int64_t row = 0; row < a.rows; row += 6) {
      kStrips[std::min<int64_t>(a.rows - row, 6) - 1](
          reinterpret_cast<const T*>(a.data) + row * a.row_stride, a.row_stride, a.column_stride,
          reinterpret_cast<const T*>(b.data) + column, b.row_stride, a.columns, c + row * pitch + column, pitch);
    }
  }
}

using Floats = hn::ScalableTag<float>;

template <class T>
HWY_INLINE hn::Vec<Floats> LoadFloats(const T* source) {
  if constexpr (std::is_same_v<T, float>) {
    return hn::LoadU(Floats(), source);
  } else {
    return Widened<T>(Floats(), hn::LoadU(hn::Rebind<T, Floats>(), source));
  }
}

template <class T>
HWY_INLINE hn::Vec<Floats> LoadFloats(const T* source, size_t count) {
  if constexpr (std::is_same_v<T, float>) {
    return hn::LoadN(Floats(), source, count);
  } else {
    return Widened<T>(Floats(), hn::LoadN(hn::Rebind<T, Floats>(), source, count));
  }
}

// Adds the dot product of `a` with each of kLines lines of `b` to `c`.
template <int kLines, class T>
HWY_INLINE void AddDots(const float* a, const T* b, int64_t line, int64_t depth, float* c) {
  const Floats d;
  const int64_t lanes = hn::Lanes(d);
  hn::Vec<Floats> sums[kLines];
#pragma GCC unroll 8
  for (auto& sum : sums) sum = hn::Zero(d);
  int64_t k = 0;
  for (; k + lanes <= depth; k += lanes) {
    const auto x = hn::LoadU(d, a + k);
#pragma GCC unroll 8
    for (int i = 0; i < kLines; ++i) {
      __builtin_prefetch(b + (i + kLines) * line + k);
      sums[i] = hn::MulAdd(x, LoadFloats(b + i * line + k), sums[i]);
    }
  }
#pragma GCC unroll 8
  for (int i = 0; i < kLines; ++i) {
    if (k < depth) sums[i] = hn::MulAdd(LoadFloats(a + k, depth - k), LoadFloats(b + i * line + k, depth - k), sums[i]);
    c[i] += hn::ReduceSum(d, sums[i]);
  }
}

// Adds kLines lines of `b`, each times its element of `a`, to `c`.
template <int kLines, class T>
HWY_INLINE void AddLines(const float* a, const T* b, int64_t line, int64_t width, float* c) {
  const Floats d;
  const int64_t lanes = hn::Lanes(d);
  hn::Vec<Floats> factors[kLines];
#pragma GCC unroll 8
  for (int i = 0; i < kLines; ++i) factors[i] = hn::Set(d, a[i]);
  int64_t j = 0;
  for (; j + lanes <= width; j += lanes) {
    auto sum = hn::Zero(d);
#pragma GCC unroll 8
    for (int i = 0; i < kLines; ++i) {
      __builtin_prefetch(b + (i + kLines) * line + j);
      sum = hn::MulAdd(factors[i], LoadFloats(b + i * line + j), sum);
    }
    hn::StoreU(hn::Add(hn::LoadU(d, c + j), sum), d, c + j);
  }
  for (int i = 0; j < width && i < kLines; ++i) {
    hn::StoreU(hn::MulAdd(factors[i], LoadFloats(b + i * line + j, width - j), hn::LoadU(d, c + j)), d, c + j);
  }
}

template <class T>
void AddTypedThinProduct(const Matrix& a, const Matrix& b, float* c, int64_t pitch) {
  constexpr int kGroup = 4;
  const bool dots = b.row_stride == 1 && (b.column_stride != 1 || b.columns == 1);
  const int64_t lines = dots ? b.columns : b.rows, line = dots ? b.column_stride : b.row_stride;
  for (int64_t i = 0; i < lines;) {
    const T* source = reinterpret_cast<const T*>(b.data) + i * line;
    const bool group = i + kGroup <= lines;
    for (int64_t row = 0; row < a.rows; ++row) {
      const float* x = reinterpret_cast<const float*>(a.data) + row * a.row_stride;
      float* y = c + row * pitch;
      if (dots) {
        group ? AddDots<kGroup>(x, source, line, b.rows, y + i) : AddDots<1>(x, source, line, b.rows, y + i);
      } else {
        group ? AddLines<kGroup>(x + i, source, line, b.columns, y) : AddLines<1>(x + i, source, line, b.columns, y);
      }
    }
    i += group ? kGroup : 1;
  }
}

void AddThinProduct(const Matrix& a, const Matrix& b, float* c, int64_t pitch) {
  if (b.dtype == NPUKIT_FLOAT16) return AddTypedThinProduct<hwy::float16_t>(a, b, c, pitch);
  if (b.dtype == NPUKIT_BFLOAT16) return AddTypedThinProduct<hwy::bfloat16_t>(a, b, c, pitch);
  AddTypedThinProduct<float>(a, b, c, pitch);
}

}  // namespace
}  // namespace npukit::host::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace npukit::host {
HWY_EXPORT(AddDoubleProduct);
HWY_EXPORT(AddThinProduct);

void AddDoubleProduct(const Matrix& a, const Matrix& b, double* c, int64_t pitch) {
  HWY_DYNAMIC_DISPATCH(AddDoubleProduct)(a, b, c, pitch);
}

void AddThinProduct(const Matrix& a, const Matrix& b, float* c, int64_t pitch) {
  HWY_DYNAMIC_DISPATCH(AddThinProduct)(a, b, c, pitch);
}
}  // namespace npukit::host
#endif

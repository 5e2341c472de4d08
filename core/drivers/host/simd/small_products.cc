#include "core/drivers/host/simd/small_products.h"

#include <array>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "core/drivers/host/simd/small_products.cc"
#include <hwy/foreach_target.h>
// Everything below is compiled once for each instruction set.
#include "core/drivers/host/simd/loops-inl.h"

HWY_BEFORE_NAMESPACE();
namespace npukit::host::HWY_NAMESPACE {
namespace {

using Floats = hn::ScalableTag<float>;

constexpr int64_t kStep = hn::MaxLanes(Floats());
constexpr int64_t kMostRows = 8;

// One vector of columns of kRows rows, in each matrix of the batch.
template <int kRows>
void MultiplyStrips(const SmallProducts& p, int64_t row, int64_t column) {
  const Floats d;
  const size_t lanes = std::min(kStep, p.c.columns - column);
  const int64_t a_row = p.a.row_stride;
  const int64_t a_column = p.a.column_stride;
  const int64_t b_row = p.b.row_stride;
  const int64_t c_row = p.c.row_stride;
  const int64_t depth = p.a.columns;
  for (int64_t n = 0; n < p.count; ++n) {
    const float* a = reinterpret_cast<const float*>(p.a.data) + n * p.a_step + row * a_row;
    const float* b = reinterpret_cast<const float*>(p.b.data) + n * p.b_step + column;
    float* c = reinterpret_cast<float*>(p.c.data) + n * p.c_step + row * c_row + column;
    hn::Vec<Floats> sums[kRows];
#pragma GCC unroll 8
    for (auto& sum : sums) {
      sum = hn::Zero(d);
    }
    for (int64_t k = 0; k < depth; ++k) {
      const auto right = hn::LoadN(d, b + k * b_row, lanes);
#pragma GCC unroll 8
      for (int i = 0; i < kRows; ++i) {
        sums[i] = hn::MulAdd(hn::Set(d, a[i * a_row + k * a_column]), right, sums[i]);
      }
    }
#pragma GCC unroll 8
    for (int i = 0; i < kRows; ++i) {
      StoreSome(sums[i], d, c + i * c_row, lanes);
    }
  }
}

void MultiplySmall(const SmallProducts& p) {
  static constexpr std::array kStrips = {MultiplyStrips<1>, MultiplyStrips<2>, MultiplyStrips<3>, MultiplyStrips<4>,
                                         MultiplyStrips<5>, MultiplyStrips<6>, MultiplyStrips<7>, MultiplyStrips<8>};
  for (int64_t row = 0; row < p.c.rows; row += kMostRows) {
    for (int64_t column = 0; column < p.c.columns; column += kStep) {
      kStrips[std::min(kMostRows, p.c.rows - row) - 1](p, row, column);
    }
  }
}

}  // namespace
}  // namespace npukit::host::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace npukit::host {
HWY_EXPORT(MultiplySmall);

void MultiplySmall(const SmallProducts& products) { HWY_DYNAMIC_DISPATCH(MultiplySmall)(products); }
}  // namespace npukit::host
#endif

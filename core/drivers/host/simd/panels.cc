// The inner loop of large matrix products: six rows of the result, a few vectors wide, summed in registers.
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "core/drivers/host/simd/panels.cc"
#include <hwy/foreach_target.h>
// Everything below is compiled once for each instruction set.
#include <array>

#include "core/drivers/host/simd/loops-inl.h"

HWY_BEFORE_NAMESPACE();
namespace npukit::host::HWY_NAMESPACE {
namespace {

using Floats = hn::ScalableTag<float>;
using Vector = hn::Vec<Floats>;

constexpr int64_t kStep = hn::MaxLanes(Floats());
constexpr bool kIsWide = HWY_TARGET <= HWY_AVX3;
constexpr int kMostVectors = kIsWide ? 4 : 2;  // AVX-512 has 32 registers, and the others 16.

// With kPairs, each lane holds two bfloat16 numbers. Highway has that instruction only in targets of their own.
template <bool kPairs>
HWY_INLINE Vector MulAdd(Vector a, Vector b, Vector sum) {
#if HWY_TARGET <= HWY_AVX3
  if constexpr (kPairs) {
    auto raw = sum.raw;
    asm("vdpbf16ps %2, %1, %0" : "+v"(raw) : "v"(a.raw), "v"(b.raw));
    return Vector{raw};
  }
#endif
  return hn::MulAdd(a, b, sum);
}

template <int kRows, int kVectors, bool kPairs>
void MultiplyStrip(PanelProduct& p, int64_t row, int64_t column) {
  const Floats d;
  const int64_t pitch = p.c_pitch, a_row = p.a.row_stride * (kPairs ? 2 : 4), b_pitch = p.b_pitch;
  const int64_t a_step = kPairs ? 4 : 4 * p.a.column_stride;
  const std::byte* a = p.a.data + row * a_row;
  const float* b = static_cast<const float*>(p.b) + column;
  float* c = p.c + row * pitch + column;

  Vector sums[kRows][kVectors];
#pragma GCC unroll 24
  for (int n = 0; n < kRows * kVectors; ++n) {
    sums[n / kVectors][n % kVectors] = hn::Zero(d);
    __builtin_prefetch(c + n / kVectors * pitch + n % kVectors * kStep);
  }
  const float* addend = p.addend ? p.addend + row * p.addend_pitch + column : nullptr;
  for (int n = 0; addend && n < kRows * kVectors; ++n) {
    __builtin_prefetch(addend + n / kVectors * p.addend_pitch + n % kVectors * kStep);
  }
  const auto advance = [&]() HWY_ATTR __attribute__((always_inline)) {
    Vector right[kVectors];
#pragma GCC unroll 4
    for (int j = 0; j < kVectors; ++j) right[j] = hn::LoadU(d, b + j * kStep);
#pragma GCC unroll 6
    for (int i = 0; i < kRows; ++i) {
      float word;
      std::memcpy(&word, a + i * a_row, sizeof word);
      const Vector left = hn::Set(d, word);
#pragma GCC unroll 4
      for (int j = 0; j < kVectors; ++j) sums[i][j] = MulAdd<kPairs>(left, right[j], sums[i][j]);
    }
    a += a_step, b += b_pitch;
  };
  int64_t steps = p.a.columns / (kPairs ? 2 : 1);
  const auto fetched = p.ahead.first(std::min<size_t>(p.ahead.size(), steps / 2));
  p.ahead = p.ahead.subspan(fetched.size());
  for (const std::byte* line : fetched) __builtin_prefetch(line, 0, 2), advance(), advance();
#pragma GCC unroll 2
  for (steps -= 2 * fetched.size(); steps > 0; --steps) advance();

  const size_t last = std::min(p.columns - column - (kVectors - 1) * kStep, kStep);
  const auto each = [&](auto change) HWY_ATTR __attribute__((always_inline)) {
#pragma GCC unroll 24
    for (int n = 0; n < kRows * kVectors; ++n) change(sums[n / kVectors][n % kVectors], n / kVectors, n % kVectors);
  };
#define NPUKIT_EACH(statement)                                                   \
  each([&](Vector& sum, [[maybe_unused]] int i, [[maybe_unused]] int j) HWY_ATTR \
       __attribute__((always_inline)) { statement; })
  const auto load = [&](const float* from, int j) HWY_ATTR __attribute__((always_inline)) {
    return j + 1 < kVectors ? hn::LoadU(d, from + j * kStep) : hn::LoadN(d, from + j * kStep, last);
  };
  if (p.adds) NPUKIT_EACH(sum = hn::Add(sum, load(c + i * pitch, j)));
  if (p.by_column) {
    if (p.scale) NPUKIT_EACH(sum = hn::Mul(sum, hn::LoadU(d, p.scale + column + j * kStep)));
    if (p.bias) NPUKIT_EACH(sum = hn::Add(sum, hn::LoadU(d, p.bias + column + j * kStep)));
  } else {
    if (p.scale) NPUKIT_EACH(sum = hn::Mul(sum, hn::Set(d, p.scale[row + i])));
    if (p.bias) NPUKIT_EACH(sum = hn::Add(sum, hn::Set(d, p.bias[row + i])));
  }
  if (addend) NPUKIT_EACH(sum = hn::Add(sum, load(addend + i * p.addend_pitch, j)));
  if (p.rectifies) NPUKIT_EACH(sum = hn::IfThenZeroElse(hn::Lt(sum, hn::Zero(d)), sum));
  NPUKIT_EACH(StoreSome(sum, d, c + i * pitch + j * kStep, j + 1 < kVectors ? kStep : last));
#undef NPUKIT_EACH
}

template <bool kPairs, size_t... kShapes>
constexpr auto Strips(std::index_sequence<kShapes...>) {
  return std::array{&MultiplyStrip<kShapes / kMostVectors + 1, kShapes % kMostVectors + 1, kPairs>...};
}

void MultiplyPanel(PanelProduct p) {
  static constexpr auto kShapes = std::make_index_sequence<kStripRows * kMostVectors>();
  static constexpr auto kSingles = Strips<false>(kShapes), kPairs = Strips<kIsWide>(kShapes);
  const auto& strips = p.a.dtype == NPUKIT_BFLOAT16 ? kPairs : kSingles;
  for (int64_t row = 0, rows; row < p.a.rows; row += rows) {
    // Two strips of four hide more latency than one of six and one of two.
    const int64_t left = p.a.rows - row;
    rows = left > kStripRows && left < 2 * kStripRows ? left / 2 : std::min(left, kStripRows);
    for (int64_t column = 0; column < p.columns; column += kMostVectors * kStep) {
      const int64_t vectors = std::min<int64_t>(CeilDiv(p.columns - column, kStep), kMostVectors);
      strips[(rows - 1) * kMostVectors + vectors - 1](p, row, column);
    }
  }
}

void PairRows(const Matrix& source, uint32_t* pairs) {
  const hn::ScalableTag<uint32_t> d;
  const hn::Rebind<uint16_t, decltype(d)> halves;
  for (int64_t row = 0; row < source.rows; row += 2, pairs += kPanelWidth) {
    const uint16_t* upper = reinterpret_cast<const uint16_t*>(source.data) + row * source.row_stride;
    for (int64_t i = 0; i < source.columns; i += kStep) {
      const size_t count = std::min(source.columns - i, kStep);
      const auto load = [&](const uint16_t* from) HWY_ATTR { return hn::PromoteTo(d, hn::LoadN(halves, from, count)); };
      const auto lower = row + 1 < source.rows ? load(upper + source.row_stride + i) : hn::Zero(d);
      const auto both = hn::Or(load(upper + i), hn::ShiftLeft<16>(lower));
      StoreSome(both, d, pairs + i, count);
    }
  }
}

}  // namespace
}  // namespace npukit::host::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace npukit::host {
HWY_EXPORT(MultiplyPanel);
HWY_EXPORT(PairRows);

void MultiplyPanel(const PanelProduct& product) { HWY_DYNAMIC_DISPATCH(MultiplyPanel)(product); }
void PairRows(const Matrix& source, uint32_t* pairs) { HWY_DYNAMIC_DISPATCH(PairRows)(source, pairs); }
}  // namespace npukit::host
#endif

// Loops that combine a tile into running totals.
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "core/drivers/host/simd/folds.cc"
#include <hwy/foreach_target.h>
// Everything below is compiled once for each instruction set.
#include "core/drivers/host/simd/loops-inl.h"

HWY_BEFORE_NAMESPACE();
namespace npukit::host::HWY_NAMESPACE {
namespace {

template <class T>
using Total = std::conditional_t<std::is_same_v<T, float>, double, T>;

template <class Op, class D>
HWY_INLINE hn::TFromD<D> CombineLanes(D d, hn::Vec<D> v) {
  if constexpr (hn::MaxLanes(d) == 1) {
    return hn::GetLane(v);
  } else {
    const hn::Half<D> half;
    return CombineLanes<Op>(half, Op::Apply(half, hn::LowerHalf(half, v), hn::UpperHalf(half, v)));
  }
}

// A tile that is read in place is mostly followed by the next, and nothing else keeps memory busy between them.
template <class T>
HWY_INLINE void FetchAhead(const T* x, size_t count) {
  constexpr size_t kDistance = 4096;
  for (size_t i = 0; i < count * sizeof(T); i += Lookahead::kLine) {
    __builtin_prefetch(reinterpret_cast<const std::byte*>(x) + kDistance + i, 0, 2);
  }
}

template <class T, class Op>
HWY_INLINE T CombineRow(const T* x, size_t count) {
  const hn::ScalableTag<T> d;
  const size_t lanes = hn::Lanes(d);
  if (count < lanes) {
    T total = x[0];
    for (size_t i = 1; i < count; ++i) total = Combine<Op>(total, x[i]);
    return total;
  }
  auto v0 = hn::LoadU(d, x);
  size_t i = lanes;
  if (count >= 4 * lanes) {  // Four chains hide the latency.
    auto v1 = hn::LoadU(d, x + lanes), v2 = hn::LoadU(d, x + 2 * lanes), v3 = hn::LoadU(d, x + 3 * lanes);
    for (i = 4 * lanes; i + 4 * lanes <= count; i += 4 * lanes) {
      FetchAhead(x + i, 4 * lanes);
      v0 = Op::Apply(d, v0, hn::LoadU(d, x + i));
      v1 = Op::Apply(d, v1, hn::LoadU(d, x + i + lanes));
      v2 = Op::Apply(d, v2, hn::LoadU(d, x + i + 2 * lanes));
      v3 = Op::Apply(d, v3, hn::LoadU(d, x + i + 3 * lanes));
    }
    v0 = Op::Apply(d, Op::Apply(d, v0, v1), Op::Apply(d, v2, v3));
  }
  for (; i + lanes <= count; i += lanes) v0 = Op::Apply(d, v0, hn::LoadU(d, x + i));
  if (i < count) {  // The last vector overlaps the one before.
    v0 = hn::IfThenElse(hn::FirstN(d, lanes - (count - i)), v0, Op::Apply(d, v0, hn::LoadU(d, x + count - lanes)));
  }
  return CombineLanes<Op>(d, v0);
}

template <class T, class Op>
void FoldRows(void* totals, const void* values, size_t rows, size_t columns) {
  for (size_t row = 0; row < rows; ++row) {
    Total<T>& total = static_cast<Total<T>*>(totals)[row];
    total = Combine<Op, Total<T>>(total, CombineRow<T, Op>(static_cast<const T*>(values) + row * columns, columns));
  }
}

template <class T, class Op>
void FoldColumns(void* totals, const void* values, size_t rows, size_t columns) {
  const hn::ScalableTag<T> d;
  const hn::ScalableTag<Total<T>> wide;
  for (size_t i = 0; i < columns; i += hn::Lanes(d)) {
    const T* x = static_cast<const T*>(values) + i;
    Total<T>* total = static_cast<Total<T>*>(totals) + i;
    // Lanes past the last column hold the next row, but past the last row there may be no memory.
    const T* last = x + (rows - 1) * columns;
    for (size_t row = 0; row < rows; ++row) __builtin_prefetch(last + (row + 1) * columns, 0, 2);
    auto v = i + hn::Lanes(d) <= columns ? hn::LoadU(d, last) : hn::LoadN(d, last, columns - i);
    for (; x + hn::Lanes(d) <= last; x += columns) v = Op::Apply(d, v, hn::LoadU(d, x));
    for (; x < last; x += columns) v = Op::Apply(d, v, hn::LoadN(d, x, columns - i));
    if constexpr (std::is_same_v<T, float>) {
      hn::StoreU(Op::Apply(wide, hn::LoadU(wide, total), hn::PromoteLowerTo(wide, v)), wide, total);
      total += hn::Lanes(wide);
      hn::StoreU(Op::Apply(wide, hn::LoadU(wide, total), hn::PromoteUpperTo(wide, v)), wide, total);
    } else {
      hn::StoreU(Op::Apply(d, hn::LoadU(d, total), v), d, total);
    }
  }
}

template <class T, class Op>
void Scan(void* out, void* totals, const void* values, size_t rows, size_t columns, bool by_columns) {
  T* result = static_cast<T*>(out);
  const T* x = static_cast<const T*>(values);
  auto* total = static_cast<Total<T>*>(totals);
  for (size_t row = 0; row < rows; ++row, x += columns, result += columns) {
    if (by_columns) {
      const hn::ScalableTag<Total<T>> wide;
      const hn::Rebind<T, decltype(wide)> d;
      for (size_t i = 0; i < columns; i += hn::Lanes(d)) {
        // The values may be the results' own memory, so the next row's must stay as they are.
        const size_t count = std::min(columns - i, hn::Lanes(d));
        if constexpr (std::is_same_v<T, float>) {
          const auto sums = Op::Apply(wide, hn::LoadU(wide, total + i), hn::PromoteTo(wide, hn::LoadU(d, x + i)));
          hn::StoreU(sums, wide, total + i);
          StoreSome(hn::DemoteTo(d, sums), d, result + i, count);
        } else {
          const auto sums = Op::Apply(d, hn::LoadU(d, total + i), hn::LoadU(d, x + i));
          hn::StoreU(sums, d, total + i);
          StoreSome(sums, d, result + i, count);
        }
      }
    } else {
      Total<T> running = total[row];
      for (size_t i = 0; i < columns; ++i) result[i] = T(running = Combine<Op, Total<T>>(running, x[i]));
      total[row] = running;
    }
  }
}

template <class T, class Op>
constexpr Folds kFolds = {FoldRows<T, Op>, FoldColumns<T, Op>, Scan<T, Op>};

Folds FindFolds(npukit_combine combine, DType type) {
  return ForCombine(combine, type, []<class T, class Op>(T, Op) { return kFolds<T, Op>; });
}

}  // namespace
}  // namespace npukit::host::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace npukit::host {
HWY_EXPORT(FindFolds);

Folds FindFolds(npukit_combine combine, DType type) { return HWY_DYNAMIC_DISPATCH(FindFolds)(combine, type); }
}  // namespace npukit::host
#endif

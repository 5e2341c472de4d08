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

// The CPU's own minimum and maximum, which may lose a NaN.
NPUKIT_VECTOR_OP(BareMinOp, hn::Min(a, b));
NPUKIT_VECTOR_OP(BareMaxOp, hn::Max(a, b));
template <class Op>
using Bare = std::conditional_t<std::is_same_v<Op, MinOp>, BareMinOp,
                                std::conditional_t<std::is_same_v<Op, MaxOp>, BareMaxOp, Op>>;

// Of four vectors at a time, in four chains that hide the latency. `count` is a multiple of those.
template <class Op, class D>
HWY_INLINE hn::Vec<D> CombineQuads(D d, const hn::TFromD<D>* x, size_t count) {
  constexpr bool kWatchesNaN = hwy::IsFloat<hn::TFromD<D>>() && !std::is_same_v<Bare<Op>, Op>;
  const size_t lanes = hn::Lanes(d);
  auto v0 = hn::LoadU(d, x), v1 = hn::LoadU(d, x + lanes);
  auto v2 = hn::LoadU(d, x + 2 * lanes), v3 = hn::LoadU(d, x + 3 * lanes);
  auto has_nan = hn::MaskFalse(d);
  if constexpr (kWatchesNaN) has_nan = hn::Or(hn::IsEitherNaN(v0, v1), hn::IsEitherNaN(v2, v3));
  for (size_t i = 4 * lanes; i < count; i += 4 * lanes) {
    FetchAhead(x + i, 4 * lanes);
    const auto x0 = hn::LoadU(d, x + i), x1 = hn::LoadU(d, x + i + lanes);
    const auto x2 = hn::LoadU(d, x + i + 2 * lanes), x3 = hn::LoadU(d, x + i + 3 * lanes);
    if constexpr (kWatchesNaN) has_nan = hn::Or(has_nan, hn::Or(hn::IsEitherNaN(x0, x1), hn::IsEitherNaN(x2, x3)));
    v0 = Bare<Op>::Apply(d, v0, x0);
    v1 = Bare<Op>::Apply(d, v1, x1);
    v2 = Bare<Op>::Apply(d, v2, x2);
    v3 = Bare<Op>::Apply(d, v3, x3);
  }
  const auto all = Bare<Op>::Apply(d, Bare<Op>::Apply(d, v0, v1), Bare<Op>::Apply(d, v2, v3));
  if constexpr (kWatchesNaN) return hn::IfThenElse(has_nan, hn::NaN(d), all);
  return all;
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
  size_t i = count < 4 * lanes ? lanes : count - count % (4 * lanes);
  auto v0 = count < 4 * lanes ? hn::LoadU(d, x) : CombineQuads<Op>(d, x, i);
  for (; i + lanes <= count; i += lanes) v0 = Op::Apply(d, v0, hn::LoadU(d, x + i));
  if (i < count) {  // The last vector overlaps the one before.
    v0 = hn::IfThenElse(hn::FirstN(d, lanes - (count - i)), v0, Op::Apply(d, v0, hn::LoadU(d, x + count - lanes)));
  }
  return CombineLanes<Op>(d, v0);
}

template <class T, class Op>
void FoldRows(void* totals, const void* values, size_t rows, size_t columns, int64_t pitch) {
  const T* x = static_cast<const T*>(values);
  for (size_t row = 0; row < rows; ++row, x += pitch) {
    Total<T>& total = static_cast<Total<T>*>(totals)[row];
    total = Combine<Op, Total<T>>(total, CombineRow<T, Op>(x, columns));
  }
}

template <class T, class Op>
void FoldColumns(void* totals, const void* values, size_t rows, size_t columns, int64_t pitch) {
  const hn::ScalableTag<T> d;
  const hn::ScalableTag<Total<T>> wide;
  for (size_t i = 0; i < columns; i += hn::Lanes(d)) {
    const T* x = static_cast<const T*>(values) + i;
    Total<T>* total = static_cast<Total<T>*>(totals) + i;
    const bool is_whole = i + hn::Lanes(d) <= columns;
    const auto load = [&](int64_t row) HWY_ATTR __attribute__((always_inline)) {
      __builtin_prefetch(x + (row + int64_t(rows)) * pitch, 0, 2);
      return is_whole ? hn::LoadU(d, x + row * pitch) : hn::LoadN(d, x + row * pitch, columns - i);
    };
    auto v = load(rows - 1);
    for (size_t row = 0; row + 1 < rows; ++row) v = Op::Apply(d, v, load(row));
    if constexpr (std::is_same_v<T, float>) {
      hn::StoreU(Op::Apply(wide, hn::LoadU(wide, total), hn::PromoteLowerTo(wide, v)), wide, total);
      total += hn::Lanes(wide);
      hn::StoreU(Op::Apply(wide, hn::LoadU(wide, total), hn::PromoteUpperTo(wide, v)), wide, total);
    } else {
      hn::StoreU(Op::Apply(d, hn::LoadU(d, total), v), d, total);
    }
  }
}

// Each lane is combined with all before it.
template <class Op, size_t kReach = 1, class D>
HWY_INLINE hn::Vec<D> ScanLanes(D d, hn::Vec<D> v) {
  if constexpr (kReach >= hn::MaxLanes(D())) {
    return v;
  } else {
    const auto combined = Op::Apply(d, hn::SlideUpLanes(d, v, kReach), v);
    return ScanLanes<Op, 2 * kReach>(d, hn::IfThenElse(hn::FirstN(d, kReach), v, combined));
  }
}

template <class T, class Op>
HWY_INLINE Total<T> ScanEach(T* result, const T* x, size_t count, Total<T> running) {
  for (size_t i = 0; i < count; ++i) result[i] = T(running = Combine<Op, Total<T>>(running, x[i]));
  return running;
}

// Returns the total. The results are those of one term at a time, so that a sum of positive terms never falls.
template <class T, class Op>
HWY_INLINE Total<T> ScanRow(T* result, const T* x, size_t count, Total<T> running) {
  constexpr bool kRounds = hwy::IsFloat<T>() && std::is_same_v<Bare<Op>, Op>;
  size_t i = 0;
  if constexpr (!kRounds) {
    const hn::ScalableTag<T> d;
    auto carry = hn::Set(d, T(running));
    for (; i + hn::Lanes(d) <= count; i += hn::Lanes(d)) {
      const auto v = ScanLanes<Op>(d, hn::LoadU(d, x + i));
      hn::StoreU(Op::Apply(d, carry, v), d, result + i);
      carry = Op::Apply(d, carry, hn::BroadcastLane<hn::MaxLanes(d) - 1>(v));
    }
    running = hn::GetLane(carry);
  } else if constexpr (std::is_same_v<T, float> && std::is_same_v<Op, AddOp>) {
    // Floats mostly add up exactly in doubles. Where the grouping shows, the rest goes a term at a time.
    const hn::ScalableTag<double> d;
    const hn::Rebind<float, decltype(d)> floats;
    auto carry = hn::Set(d, running);
    for (; i + hn::Lanes(d) <= count; i += hn::Lanes(d)) {
      const auto terms = hn::PromoteTo(d, hn::LoadU(floats, x + i));
      const auto own = ScanLanes<Op>(d, terms), sums = hn::Add(carry, own);
      const auto before = hn::IfThenElse(hn::FirstN(d, 1), carry, hn::Slide1Up(d, sums));
      if (!hn::AllTrue(d, hn::Eq(hn::Add(before, terms), sums))) break;
      hn::StoreU(hn::DemoteTo(floats, sums), floats, result + i);
      carry = hn::Add(carry, hn::BroadcastLane<hn::MaxLanes(d) - 1>(own));
    }
    running = hn::GetLane(carry);
  }
  return ScanEach<T, Op>(result + i, x + i, count - i, running);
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
      total[row] = ScanRow<T, Op>(result, x, columns, total[row]);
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

// Shapes of loops, for files that Highway compiles once for each instruction set.
#if defined(NPUKIT_LOOPS_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef NPUKIT_LOOPS_INL_H_
#undef NPUKIT_LOOPS_INL_H_
#else
#define NPUKIT_LOOPS_INL_H_
#endif

#include <hwy/highway.h>

#include <algorithm>
#include <cstring>

#include "core/drivers/host/simd/simd.h"

HWY_BEFORE_NAMESPACE();
namespace npukit::host::HWY_NAMESPACE {
namespace hn = hwy::HWY_NAMESPACE;

template <class D>
HWY_INLINE hn::Vec<D> Get(D d, Tile tile, size_t i) {
  return hn::LoadU(d, static_cast<const hn::TFromD<D>*>(tile.data) + (i & tile.mask));
}

// AVX2's masked store is slow on AMD's CPUs, even with a full mask.
template <class D>
HWY_INLINE void StoreSome(hn::Vec<D> v, D d, hn::TFromD<D>* target, size_t count) {
  if (count == hn::Lanes(d)) {
    hn::StoreU(v, d, target);
  } else {
    hn::StoreN(v, d, target, count);
  }
}

template <class T>
HWY_INLINE void CopyRow(T* target, const T* source, int64_t count) {
  const hn::ScalableTag<T> d;
  const int64_t lanes = hn::Lanes(d);
  if (HWY_TARGET <= HWY_AVX3 && count < lanes) return hn::StoreN(hn::LoadN(d, source, count), d, target, count);
  if (count < lanes || count * sizeof(T) > 1024) return void(std::memmove(target, source, count * sizeof(T)));
  const auto last = hn::LoadU(d, source + count - lanes);
  for (int64_t i = 0; i + lanes < count; i += lanes) hn::StoreU(hn::LoadU(d, source + i), d, target + i);
  hn::StoreU(last, d, target + count - lanes);
}

// A truth value, which is stored as a byte and computed as an int32_t.
struct Bool {};

// Stored elements of type T, as values.
template <class T, class D, class V>
HWY_INLINE hn::Vec<D> Widened(D d, V stored) {
  if constexpr (std::is_same_v<T, Bool>) {
    return hn::Min(hn::PromoteTo(d, stored), hn::Set(d, 1));
  } else if constexpr (std::is_same_v<T, hwy::float16_t> && HWY_TARGET > HWY_AVX2) {
    HWY_ALIGN _Float16 halves[hn::MaxLanes(d)];  // Highway's own emulation lacks infinities.
    HWY_ALIGN float singles[hn::MaxLanes(d)];
    std::memcpy(halves, &stored, sizeof halves);
    std::copy_n(halves, hn::Lanes(d), singles);
    return hn::Load(d, singles);
  } else {
    return hn::PromoteTo(d, stored);
  }
}

// Op::Apply(d, vectors...) on kArity arguments of type T.
template <class T, int kArity, class Op>
void Map(void* out, const Tile* args, size_t count) {
  const hn::ScalableTag<T> d;
  const Tile a = args[0], b = args[kArity > 1], c = args[kArity > 2 ? 2 : 0];
#pragma GCC unroll 2
  for (size_t i = 0; i < count; i += hn::Lanes(d)) {
    T* target = static_cast<T*>(out) + i;
    if constexpr (kArity == 1) hn::StoreU(Op::Apply(d, Get(d, a, i)), d, target);
    if constexpr (kArity == 2) hn::StoreU(Op::Apply(d, Get(d, a, i), Get(d, b, i)), d, target);
    if constexpr (kArity == 3) hn::StoreU(Op::Apply(d, Get(d, a, i), Get(d, b, i), Get(d, c, i)), d, target);
  }
}

// Op::One(a, b) on each element, for what has no vector form.
template <class T, int kArity, class Op>
void MapEach(void* out, const Tile* args, size_t count) {
  const Tile a = args[0], b = args[kArity > 1];
  for (size_t i = 0; i < count; ++i) static_cast<T*>(out)[i] = Op::One(a.at<T>(i), b.at<T>(i));
}

#define NPUKIT_VECTOR_OP(Name, expression)                                                        \
  struct Name {                                                                                   \
    template <class D, class V>                                                                   \
    static HWY_INLINE auto Apply([[maybe_unused]] D d, V a, [[maybe_unused]] V b = hn::Zero(D()), \
                                 [[maybe_unused]] V c = hn::Zero(D())) {                          \
      return expression;                                                                          \
    }                                                                                             \
  }

// Highway leaves it to the CPU what Min and Max do with NaN.
template <class V>
HWY_INLINE V KeepNaN(V a, V b, V result) {
  if constexpr (hwy::IsFloat<hn::TFromV<V>>()) return hn::IfThenElse(hn::IsEitherNaN(a, b), hn::Add(a, b), result);
  return result;
}

NPUKIT_VECTOR_OP(AddOp, hn::Add(a, b));
NPUKIT_VECTOR_OP(MulOp, hn::Mul(a, b));
NPUKIT_VECTOR_OP(MinOp, KeepNaN(a, b, hn::Min(a, b)));
NPUKIT_VECTOR_OP(MaxOp, KeepNaN(a, b, hn::Max(a, b)));
NPUKIT_VECTOR_OP(NegOp, hn::Neg(a));
NPUKIT_VECTOR_OP(AbsOp, hn::Abs(a));
NPUKIT_VECTOR_OP(SubOp, hn::Sub(a, b));
NPUKIT_VECTOR_OP(DivOp, hn::Div(a, b));
NPUKIT_VECTOR_OP(FmaOp, hn::MulAdd(a, b, c));
NPUKIT_VECTOR_OP(SqrtOp, hn::Sqrt(a));
NPUKIT_VECTOR_OP(EqOp, hn::Eq(a, b));
NPUKIT_VECTOR_OP(NeOp, hn::Not(hn::Eq(a, b)));
NPUKIT_VECTOR_OP(LtOp, hn::Lt(a, b));
NPUKIT_VECTOR_OP(LeOp, hn::Le(a, b));
NPUKIT_VECTOR_OP(AndOp, hn::And(a, b));
NPUKIT_VECTOR_OP(OrOp, hn::Or(a, b));
NPUKIT_VECTOR_OP(XorOp, hn::Xor(a, b));

// One of those, on single numbers. A sum stays out of the vector registers, whose lanes are slow to reach.
template <class Op, class T>
HWY_INLINE T Combine(T a, T b) {
  if constexpr (std::is_same_v<Op, AddOp> && hwy::IsFloat<T>()) {
    return a + b;
  } else if constexpr (std::is_same_v<Op, AddOp>) {
    return T(hwy::MakeUnsigned<T>(a) + hwy::MakeUnsigned<T>(b));
  } else {
    const hn::CappedTag<T, 1> d;
    return hn::GetLane(Op::Apply(d, hn::Set(d, a), hn::Set(d, b)));
  }
}

template <class T, class Find>
auto ForCombineOf(npukit_combine combine, Find find) {
  switch (combine) {
    case NPUKIT_SUM: return find(T(), AddOp());
    case NPUKIT_PRODUCT: return find(T(), MulOp());
    case NPUKIT_LEAST: return find(T(), MinOp());
    case NPUKIT_GREATEST: return find(T(), MaxOp());
    default: return find(hwy::MakeSigned<T>(), XorOp());
  }
}

// Returns `find(T(), Op())`, for the type and the op that combine such values.
template <class Find>
auto ForCombine(npukit_combine combine, DType type, Find find) {
  switch (type) {
    case NPUKIT_FLOAT32: return ForCombineOf<float>(combine, find);
    case NPUKIT_FLOAT64: return ForCombineOf<double>(combine, find);
    case NPUKIT_INT64: return ForCombineOf<int64_t>(combine, find);
    default: return ForCombineOf<int32_t>(combine, find);
  }
}

}  // namespace npukit::host::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif

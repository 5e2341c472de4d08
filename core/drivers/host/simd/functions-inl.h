// The elementary functions. A vector formula serves the arguments that it is accurate for, and the C library serves the
// rare others, so that special values come out as in C.
#if defined(NPUKIT_FUNCTIONS_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef NPUKIT_FUNCTIONS_INL_H_
#undef NPUKIT_FUNCTIONS_INL_H_
#else
#define NPUKIT_FUNCTIONS_INL_H_
#endif

#include <hwy/contrib/math/math-inl.h>

#include <cmath>
#include <limits>

#include "core/drivers/host/simd/loops-inl.h"
#include "core/drivers/host/simd/series.h"

HWY_BEFORE_NAMESPACE();
namespace npukit::host::HWY_NAMESPACE {

template <class D, class V>
HWY_INLINE auto Between(D d, V x, double low, double high) {
  using T = hn::TFromD<D>;
  return hn::And(hn::Ge(x, hn::Set(d, T(low))), hn::Le(x, hn::Set(d, T(high))));
}

template <class D, class V>
HWY_INLINE auto Within(D d, V x, double bound) {
  return hn::Le(hn::Abs(x), hn::Set(d, hn::TFromD<D>(bound)));
}

template <class D, class V>
HWY_INLINE auto IsPositiveNormal(D d, V x) {
  using Limits = std::numeric_limits<hn::TFromD<D>>;
  return Between(d, x, Limits::min(), Limits::max());
}

// The greatest argument whose exponential is surely finite.
template <class D>
constexpr double kExpLimit = sizeof(hn::TFromD<D>) == 4 ? 88 : 706;

template <class D, class V>
HWY_INLINE V ClampBelow(D d, V x, double low) {
  return hn::Max(x, hn::Set(d, hn::TFromD<D>(low)));
}

template <class D, class V, size_t kTerms>
HWY_INLINE V Polynomial(D d, V x, const hn::TFromD<D> (&highest_first)[kTerms]) {
  V sum = hn::Set(d, highest_first[0]);
#pragma GCC unroll 24
  for (size_t i = 1; i < kTerms; ++i) sum = hn::MulAdd(sum, x, hn::Set(d, highest_first[i]));
  return sum;
}

// x 2^n, for floats x near 1 and whole numbers n from -250 to 127.
template <class D, class V>
HWY_INLINE V Scaled(D d, V x, V n) {
  if constexpr (HWY_TARGET <= HWY_AVX3) {
    return hn::MulByFloorPow2(x, n);  // One instruction.
  } else {
    // What keeps x normal is added to its exponent, and a product rounds the rest.
    const hn::RebindToSigned<D> words;
    const auto power = hn::ShiftLeft<23>(hn::ConvertInRangeTo(words, n));
    const auto normal = hn::Max(power, hn::Set(words, -125 * (1 << 23)));
    const auto rest = hn::Add(hn::Sub(power, normal), hn::BitCast(words, hn::Set(d, 1)));
    return hn::Mul(hn::BitCast(d, hn::Add(hn::BitCast(words, x), normal)), hn::BitCast(d, rest));
  }
}

// Masked scores are -infinity, so that has to stay on the vector path.
template <class D, class V>
HWY_INLINE V ExpOfAnyNegative(D d, V x) {
  if constexpr (HWY_TARGET <= HWY_AVX2 && sizeof(hn::TFromD<D>) == 4) {
    x = ClampBelow(d, x, kExpUnderflows);
    const V n = hn::Round(hn::Mul(x, hn::Set(d, M_LOG2E)));
    const V rest = hn::NegMulAdd(n, hn::Set(d, kLn2Low), hn::NegMulAdd(n, hn::Set(d, kLn2High), x));
    return Scaled(d, Polynomial(d, rest, kExpSeries), n);
  } else {
    return hn::Exp(d, ClampBelow(d, x, -1000));
  }
}

// Of x >= 0. Without a fused multiply-add, the square's rounding is not made up for.
template <class D, class V>
HWY_INLINE V ErfcOfPositive(D d, V x) {
  constexpr bool kIsSingle = sizeof(hn::TFromD<D>) == 4;
  x = hn::Min(x, hn::Set(d, kIsSingle ? 11 : 28));
  const V one = hn::Set(d, 1), four = hn::Set(d, 4), inverse = hn::Div(one, hn::Add(x, four));
  const V t = hn::Mul(hn::Sub(x, four), inverse), square = hn::Mul(x, x);
  V scaled;
  if constexpr (kIsSingle) {
    scaled = hn::Mul(Polynomial(d, t, kErfcOfFloat), inverse);
  } else {
    scaled = hn::Mul(Polynomial(d, t, kErfcOfDouble), inverse);
  }
  return hn::Mul(ExpOfAnyNegative(d, hn::Neg(square)), hn::NegMulAdd(hn::MulSub(x, x, square), scaled, scaled));
}

template <class D, class V>
HWY_INLINE V Erfc(D d, V x) {
  const V tail = ErfcOfPositive(d, hn::Abs(x));
  return hn::IfThenElse(hn::IsNegative(x), hn::Sub(hn::Set(d, 2), tail), tail);
}

template <class D, class V, HWY_IF_F64_D(D)>
HWY_INLINE V Erf(D d, V x) {
  const V near = hn::Mul(x, Polynomial(d, hn::Mul(x, x), kSmallErf));
  if (hn::AllTrue(d, Within(d, x, 1))) return near;
  const V far = hn::Sub(hn::Set(d, 1), ErfcOfPositive(d, hn::Abs(x)));
  return hn::IfThenElse(Within(d, x, 1), near, hn::CopySignToAbs(far, x));
}

template <class D, class V, HWY_IF_F32_D(D)>
HWY_INLINE V Erf(D d, V x) {
  const V square = hn::Mul(x, x), one = hn::Set(d, 1);
  const V ratio = hn::Div(hn::Mul(hn::Abs(x), Polynomial(d, square, kErfP)), Polynomial(d, square, kErfQ));
  return hn::CopySignToAbs(hn::IfThenElse(Within(d, x, kErfSaturates), hn::Min(ratio, one), one), x);
}

template <class D, class V>
HWY_INLINE V Cosh(D d, V x) {
  const V grown = hn::Exp(d, hn::Abs(x)), half = hn::Set(d, 0.5);
  return hn::MulAdd(grown, half, hn::Div(half, grown));
}

// Computed in double, where exp(b log a) keeps all the digits of a float.
template <class D, class V>
HWY_INLINE V Pow(D d, V a, V b) {
  const hn::Half<D> half;
  const hn::Repartition<double, D> wide;
  const auto low = hn::Mul(hn::PromoteLowerTo(wide, b), hn::Log(wide, hn::PromoteLowerTo(wide, a)));
  const auto high = hn::Mul(hn::PromoteUpperTo(wide, b), hn::Log(wide, hn::PromoteUpperTo(wide, a)));
  const auto limit = hn::Set(wide, 200);
  return hn::Combine(d, hn::DemoteTo(half, ExpOfAnyNegative(wide, hn::Min(high, limit))),
                     hn::DemoteTo(half, ExpOfAnyNegative(wide, hn::Min(low, limit))));
}

// Of doubles x > 0, to the digits of a float: that of x + 8, less the logarithm of the eight factors between.
template <class D, class V>
HWY_INLINE V LogGammaInDouble(D d, V x) {
  const V z = hn::Add(x, hn::Set(d, 8)), inverse = hn::Div(hn::Set(d, 1), z);
  const V outer = hn::Mul(x, hn::Add(x, hn::Set(d, 7)));  // The factors pair up as this plus 0, 6, 10 and 12.
  V product = outer;
  for (const double more : {6, 10, 12}) product = hn::Mul(product, hn::Add(outer, hn::Set(d, more)));
  const V tail =
      hn::MulAdd(Polynomial(d, hn::Mul(inverse, inverse), kStirling), inverse, hn::Set(d, 0.918938533204672742));
  return hn::Sub(hn::MulAdd(hn::Sub(z, hn::Set(d, 0.5)), hn::Log(d, z), hn::Sub(tail, z)), hn::Log(d, product));
}

template <class D, class V>
HWY_INLINE V LogGammaOfFloat(D d, V x) {
  const hn::Half<D> half;
  const hn::Repartition<double, D> wide;
  return hn::Combine(d, hn::DemoteTo(half, LogGammaInDouble(wide, hn::PromoteUpperTo(wide, x))),
                     hn::DemoteTo(half, LogGammaInDouble(wide, hn::PromoteLowerTo(wide, x))));
}

// The quotient may have rounded up to a whole number, but never down. While it is small, the rest is exact.
template <class D, class V>
HWY_INLINE V Remainder(D d, V a, V b) {
  const V x = hn::Abs(a), y = hn::Abs(b), rest = hn::NegMulAdd(hn::Trunc(hn::Div(x, y)), y, x);
  return hn::CopySign(hn::IfThenElse(hn::Lt(rest, hn::Zero(d)), hn::Add(rest, y), rest), a);
}

template <class D, class V>
HWY_INLINE auto IsExactRemainder(D d, V a, V b) {
  const double most = sizeof(hn::TFromD<D>) == 4 ? 0x1p23 : 0x1p52;
  return hn::And(hn::IsFinite(b), hn::Lt(hn::Abs(a), hn::Mul(hn::Abs(b), hn::Set(d, HWY_NATIVE_FMA ? most : 0))));
}

// Reducing the argument loses digits near a zero of the function, more so the further out it is.
template <class D, class V>
HWY_INLINE auto IsAccurateWave(D d, V x, V result) {
  return hn::And(Within(d, x, 30000), hn::Ge(hn::Abs(result), hn::Mul(hn::Abs(x), hn::Set(d, 0x1p-17))));
}

#define NPUKIT_SCALAR_FUNCTION(Name, exact)   \
  struct Name {                               \
    template <class T>                        \
    static T One(T a, [[maybe_unused]] T b) { \
      return T(exact);                        \
    }                                         \
  }

// `trusted` says, from the arguments a and b and the formula's result r, which lanes to keep.
#define NPUKIT_FUNCTION(Name, exact, formula, trusted)                                                         \
  NPUKIT_SCALAR_FUNCTION(Name##Exactly, exact);                                                                \
  struct Name : Name##Exactly {                                                                                \
    template <class D, class V>                                                                                \
    static HWY_INLINE V Apply(D d, V a, V b = hn::Zero(D())) {                                                 \
      const V r = formula;                                                                                     \
      const auto keep = trusted;                                                                               \
      return HWY_LIKELY(hn::AllTrue(d, keep)) ? r : Mend<Name##Exactly>(d, a, b, r, hn::VecFromMask(d, keep)); \
    }                                                                                                          \
  }

template <class Op, class D, class V>
HWY_NOINLINE V Mend(D d, V a, V b, V result, V keep) {
  HWY_ALIGN hn::TFromD<D> lanes[4][hn::MaxLanes(d)];
  hn::Store(a, d, lanes[0]);
  hn::Store(b, d, lanes[1]);
  hn::Store(result, d, lanes[2]);
  hn::Store(keep, d, lanes[3]);
  for (size_t i = 0; i < hn::Lanes(d); ++i) {
    if (lanes[3][i] == 0) lanes[2][i] = Op::One(lanes[0][i], lanes[1][i]);
  }
  return hn::Load(d, lanes[2]);
}

inline double LogGamma(double x) {
  int sign;
  return lgamma_r(x, &sign);
}

NPUKIT_FUNCTION(ExpOp, std::exp(a), ExpOfAnyNegative(d, a), hn::Le(a, hn::Set(d, kExpLimit<D>)));
NPUKIT_FUNCTION(Exp2Op, std::exp2(a), hn::Exp2(d, a), Within(d, a, 126));
NPUKIT_FUNCTION(Expm1Op, std::expm1(a), hn::CopySign(hn::Expm1(d, ClampBelow(d, a, -50)), a),
                hn::Le(a, hn::Set(d, kExpLimit<D>)));
NPUKIT_FUNCTION(LogOp, std::log(a), hn::Log(d, a), IsPositiveNormal(d, a));
NPUKIT_FUNCTION(Log2Op, std::log2(a), hn::Log2(d, a),  // Powers of two must come out whole.
                hn::And(IsPositiveNormal(d, a), hn::Not(Within(d, hn::Sub(r, hn::Round(r)), 1e-4))));
NPUKIT_FUNCTION(Log10Op, std::log10(a), hn::Log10(d, a),
                hn::And(IsPositiveNormal(d, a), hn::Not(Within(d, hn::Sub(r, hn::Round(r)), 1e-4))));
NPUKIT_FUNCTION(Log1pOp, std::log1p(a), hn::Log1p(d, a), Between(d, a, -0.999, 1e30));
NPUKIT_FUNCTION(SinOp, std::sin(a), hn::Sin(d, a), IsAccurateWave(d, a, r));
NPUKIT_FUNCTION(CosOp, std::cos(a), hn::Cos(d, a), IsAccurateWave(d, a, r));
NPUKIT_FUNCTION(TanOp, std::tan(a), hn::Div(hn::Sin(d, a), hn::Cos(d, a)),
                hn::And(IsAccurateWave(d, a, r), IsAccurateWave(d, a, hn::Div(hn::Set(d, 1), r))));
NPUKIT_FUNCTION(AsinOp, std::asin(a), hn::Asin(d, a), Within(d, a, 1));
NPUKIT_FUNCTION(AcosOp, std::acos(a), hn::Acos(d, a), Within(d, a, 1));
NPUKIT_FUNCTION(AtanOp, std::atan(a), hn::Atan(d, a), hn::IsFinite(a));
NPUKIT_FUNCTION(SinhOp, std::sinh(a), hn::Sinh(d, a), Within(d, a, kExpLimit<D>));
NPUKIT_FUNCTION(CoshOp, std::cosh(a), Cosh(d, a), Within(d, a, kExpLimit<D>));
NPUKIT_FUNCTION(TanhOp, std::tanh(a), hn::Tanh(d, a), hn::Eq(a, a));
NPUKIT_FUNCTION(AsinhOp, std::asinh(a), hn::Asinh(d, a), Within(d, a, 1e18));
NPUKIT_FUNCTION(AcoshOp, std::acosh(a), hn::Acosh(d, a), Between(d, a, 1, 1e18));
NPUKIT_FUNCTION(AtanhOp, std::atanh(a), hn::Atanh(d, a), Within(d, a, 0.9999));
NPUKIT_FUNCTION(ErfOp, std::erf(a), Erf(d, a), hn::Eq(a, a));
NPUKIT_FUNCTION(PowOp, std::pow(a, b), Pow(d, a, b), hn::And(IsPositiveNormal(d, a), hn::IsFinite(b)));
NPUKIT_FUNCTION(Atan2Op, std::atan2(a, b), hn::Atan2(d, a, b),
                hn::And(Between(d, hn::Abs(a), 1e-18, 1e18), Between(d, hn::Abs(b), 1e-18, 1e18)));
NPUKIT_FUNCTION(HypotOp, std::hypot(a, b), hn::Sqrt(hn::MulAdd(a, a, hn::Mul(b, b))), Between(d, r, 1e-15, 1e18));
NPUKIT_FUNCTION(RemOp, std::fmod(a, b), Remainder(d, a, b), IsExactRemainder(d, a, b));
NPUKIT_FUNCTION(ErfcOp, std::erfc(a), Erfc(d, a), Within(d, a, HWY_NATIVE_FMA ? INFINITY : 1));
NPUKIT_FUNCTION(LogGammaOp, LogGamma(a), LogGammaOfFloat(d, a),  // It is exactly 0 at 1 and 2.
                hn::And(Between(d, a, 1e-30, 1e30), hn::Not(Within(d, r, 1e-4))));

}  // namespace npukit::host::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif

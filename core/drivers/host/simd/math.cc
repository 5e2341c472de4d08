// Loops for the elementary functions.
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "core/drivers/host/simd/math.cc"
#include <hwy/foreach_target.h>
// Everything below is compiled once for each instruction set.
#include "core/drivers/host/simd/functions-inl.h"

HWY_BEFORE_NAMESPACE();
namespace npukit::host::HWY_NAMESPACE {
namespace {

// For the formulas that are only as accurate as a float.
template <class T, int kArity, class Op>
Loop VectorIfSingle() {
  if constexpr (sizeof(T) == 4) {
    return Map<T, kArity, Op>;
  } else {
    return MapEach<T, kArity, Op>;
  }
}

template <class T>
Loop FindTypedLoop(vm::Opcode op) {
  switch (op) {
    case NPUKIT_OP_EXP: return Map<T, 1, ExpOp>;
    case NPUKIT_OP_EXP2: return Map<T, 1, Exp2Op>;
    case NPUKIT_OP_EXPM1: return Map<T, 1, Expm1Op>;
    case NPUKIT_OP_LOG: return Map<T, 1, LogOp>;
    case NPUKIT_OP_LOG2: return Map<T, 1, Log2Op>;
    case NPUKIT_OP_LOG10: return Map<T, 1, Log10Op>;
    case NPUKIT_OP_LOG1P: return Map<T, 1, Log1pOp>;
    case NPUKIT_OP_SIN: return Map<T, 1, SinOp>;
    case NPUKIT_OP_COS: return Map<T, 1, CosOp>;
    case NPUKIT_OP_TAN: return Map<T, 1, TanOp>;
    case NPUKIT_OP_ASIN: return Map<T, 1, AsinOp>;
    case NPUKIT_OP_ACOS: return Map<T, 1, AcosOp>;
    case NPUKIT_OP_ATAN: return Map<T, 1, AtanOp>;
    case NPUKIT_OP_SINH: return Map<T, 1, SinhOp>;
    case NPUKIT_OP_COSH: return Map<T, 1, CoshOp>;
    case NPUKIT_OP_TANH: return Map<T, 1, TanhOp>;
    case NPUKIT_OP_ASINH: return Map<T, 1, AsinhOp>;
    case NPUKIT_OP_ACOSH: return Map<T, 1, AcoshOp>;
    case NPUKIT_OP_ATANH: return Map<T, 1, AtanhOp>;
    case NPUKIT_OP_ATAN2: return Map<T, 2, Atan2Op>;
    case NPUKIT_OP_HYPOT: return Map<T, 2, HypotOp>;
    case NPUKIT_OP_ERF: return Map<T, 1, ErfOp>;
    case NPUKIT_OP_POW: return VectorIfSingle<T, 2, PowOp>();
    case NPUKIT_OP_REM: return Map<T, 2, RemOp>;
    case NPUKIT_OP_ERFC: return Map<T, 1, ErfcOp>;
    default: return VectorIfSingle<T, 1, LogGammaOp>();
  }
}

template <class T>
T ExpAndSum(T* x, size_t count, T shift) {
  const hn::ScalableTag<T> d;
  auto sum = hn::Zero(d);
  size_t i = 0;
  for (; i + hn::Lanes(d) <= count; i += hn::Lanes(d)) {
    const auto e = ExpOp::Apply(d, hn::Sub(hn::LoadU(d, x + i), hn::Set(d, shift)));
    hn::StoreU(e, d, x + i);
    sum = hn::Add(sum, e);
  }
  if (i < count) {
    const auto power = hn::IfThenElseZero(hn::FirstN(d, count - i), hn::Sub(hn::LoadU(d, x + i), hn::Set(d, shift)));
    const auto e = hn::IfThenElseZero(hn::FirstN(d, count - i), ExpOp::Apply(d, power));
    hn::StoreU(e, d, x + i);
    sum = hn::Add(sum, e);
  }
  return hn::ReduceSum(d, sum);
}

Loop FindMathLoop(vm::Opcode op, DType type) {
  return type == NPUKIT_FLOAT32 ? FindTypedLoop<float>(op) : FindTypedLoop<double>(op);
}

float ExpAndSum32(float* x, size_t count, float shift) { return ExpAndSum(x, count, shift); }
double ExpAndSum64(double* x, size_t count, double shift) { return ExpAndSum(x, count, shift); }

}  // namespace
}  // namespace npukit::host::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace npukit::host {
HWY_EXPORT(FindMathLoop);
HWY_EXPORT(ExpAndSum32);
HWY_EXPORT(ExpAndSum64);

Loop FindMathLoop(vm::Opcode op, DType type) { return HWY_DYNAMIC_DISPATCH(FindMathLoop)(op, type); }
float ExpAndSum(float* x, size_t count, float shift) { return HWY_DYNAMIC_DISPATCH(ExpAndSum32)(x, count, shift); }
double ExpAndSum(double* x, size_t count, double shift) { return HWY_DYNAMIC_DISPATCH(ExpAndSum64)(x, count, shift); }
}  // namespace npukit::host
#endif

#include "core/vm/arithmetic.h"

#include <algorithm>
#include <cmath>

namespace npukit::vm {
namespace {

template <class T>
bool Compare(Opcode op, T a, T b) {
  return op == NPUKIT_OP_EQ ? a == b : op == NPUKIT_OP_NE ? a != b : op == NPUKIT_OP_LT ? a < b : a <= b;
}

uint64_t Power(int64_t base, int64_t exponent) {
  if (exponent < 0) return base == 1 || base == -1 ? (exponent % 2 ? base : 1) : 0;
  uint64_t result = 1;
  for (uint64_t factor = base; exponent; exponent /= 2, factor *= factor) {
    if (exponent % 2) result *= factor;
  }
  return result;
}

// Unsigned arithmetic wraps, and the caller narrows the result.
uint64_t EvaluateInteger(Opcode op, DType type, int64_t a, int64_t b, int64_t c) {
  const uint64_t ua = a, ub = b;
  const bool shifts_all = ub >= 8u * SizeOf(type);
  switch (op) {
    case NPUKIT_OP_NEG: return -ua;
    case NPUKIT_OP_ABS: return a < 0 ? -ua : ua;
    case NPUKIT_OP_ADD: return ua + ub;
    case NPUKIT_OP_SUB: return ua - ub;
    case NPUKIT_OP_MUL: return ua * ub;
    case NPUKIT_OP_DIV: return b == 0 ? 0 : b == -1 ? -ua : a / b;
    case NPUKIT_OP_REM: return b == 0 || b == -1 ? 0 : a % b;
    case NPUKIT_OP_POW: return Power(a, b);
    case NPUKIT_OP_FMA: return ua * ub + c;
    case NPUKIT_OP_MIN: return std::min(a, b);
    case NPUKIT_OP_MAX: return std::max(a, b);
    case NPUKIT_OP_NOT: return type == NPUKIT_BOOL ? !a : ~a;
    case NPUKIT_OP_AND: return a & b;
    case NPUKIT_OP_OR: return a | b;
    case NPUKIT_OP_XOR: return a ^ b;
    case NPUKIT_OP_SHL: return shifts_all ? 0 : ua << b;
    default: return a >> (shifts_all ? 63 : b);
  }
}

// FLOAT32 is computed in double too, and rounded once.
double EvaluateFloat(Opcode op, double a, double b, double c) {
  int sign;
  switch (op) {
    case NPUKIT_OP_NEG: return -a;
    case NPUKIT_OP_ABS: return std::abs(a);
    case NPUKIT_OP_ADD: return a + b;
    case NPUKIT_OP_SUB: return a - b;
    case NPUKIT_OP_MUL: return a * b;
    case NPUKIT_OP_DIV: return a / b;
    case NPUKIT_OP_REM: return std::fmod(a, b);
    case NPUKIT_OP_POW: return std::pow(a, b);
    case NPUKIT_OP_FMA: return std::fma(a, b, c);
    case NPUKIT_OP_MIN: return std::isnan(a) || a < b ? a : b;
    case NPUKIT_OP_MAX: return std::isnan(a) || a > b ? a : b;
    case NPUKIT_OP_FLOOR: return std::floor(a);
    case NPUKIT_OP_CEIL: return std::ceil(a);
    case NPUKIT_OP_TRUNC: return std::trunc(a);
    case NPUKIT_OP_ROUND: return std::nearbyint(a);
    case NPUKIT_OP_SQRT: return std::sqrt(a);
    case NPUKIT_OP_EXP: return std::exp(a);
    case NPUKIT_OP_EXP2: return std::exp2(a);
    case NPUKIT_OP_EXPM1: return std::expm1(a);
    case NPUKIT_OP_LOG: return std::log(a);
    case NPUKIT_OP_LOG2: return std::log2(a);
    case NPUKIT_OP_LOG10: return std::log10(a);
    case NPUKIT_OP_LOG1P: return std::log1p(a);
    case NPUKIT_OP_SIN: return std::sin(a);
    case NPUKIT_OP_COS: return std::cos(a);
    case NPUKIT_OP_TAN: return std::tan(a);
    case NPUKIT_OP_ASIN: return std::asin(a);
    case NPUKIT_OP_ACOS: return std::acos(a);
    case NPUKIT_OP_ATAN: return std::atan(a);
    case NPUKIT_OP_SINH: return std::sinh(a);
    case NPUKIT_OP_COSH: return std::cosh(a);
    case NPUKIT_OP_TANH: return std::tanh(a);
    case NPUKIT_OP_ASINH: return std::asinh(a);
    case NPUKIT_OP_ACOSH: return std::acosh(a);
    case NPUKIT_OP_ATANH: return std::atanh(a);
    case NPUKIT_OP_ERF: return std::erf(a);
    case NPUKIT_OP_ERFC: return std::erfc(a);
    case NPUKIT_OP_LGAMMA: return lgamma_r(a, &sign);  // Plain lgamma writes to a global.
    case NPUKIT_OP_ATAN2: return std::atan2(a, b);
    case NPUKIT_OP_HYPOT: return std::hypot(a, b);
    default: return std::copysign(a, b);
  }
}

}  // namespace

Scalar Evaluate(Opcode op, DType type, Scalar a, Scalar b, Scalar c) {
  if (op == NPUKIT_OP_SELECT) return a.i ? b : c;
  if (IsFloat(type)) {
    const double x = AsDouble(type, a), y = AsDouble(type, b);
    if (IsComparison(op)) return {.i = Compare(op, x, y)};
    return FloatScalar(type, EvaluateFloat(op, x, y, AsDouble(type, c)));
  }
  if (IsComparison(op)) return {.i = Compare(op, a.i, b.i)};
  return Cast({.i = int64_t(EvaluateInteger(op, type, a.i, b.i, c.i))}, NPUKIT_INT64, type);
}

uint32_t Philox(uint64_t seed, uint64_t offset, uint64_t index) {
  uint32_t key[] = {uint32_t(seed), uint32_t(seed >> 32)};
  uint32_t words[] = {uint32_t(offset), uint32_t(offset >> 32), uint32_t(index / 4), uint32_t(index / 4 >> 32)};
  for (int round = 0; round < 10; ++round) {
    const uint64_t left = uint64_t{0xD2511F53} * words[0], right = uint64_t{0xCD9E8D57} * words[2];
    words[0] = right >> 32 ^ words[1] ^ key[0];
    words[1] = right;
    words[2] = left >> 32 ^ words[3] ^ key[1];
    words[3] = left;
    key[0] += 0x9E3779B9;
    key[1] += 0xBB67AE85;
  }
  return words[index % 4];
}

}  // namespace npukit::vm

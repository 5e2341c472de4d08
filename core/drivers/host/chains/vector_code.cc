#include "core/drivers/host/chains/vector_code.h"

#include <algorithm>
#include <bit>

#include "core/drivers/host/simd/series.h"
#include "core/drivers/host/simd/simd.h"

namespace npukit::host {
namespace {

constexpr uint32_t kSignBit = 0x80000000;

// The immediates of vcmpps and vroundps.
enum Comparison : uint32_t { kEqual = 0, kLess = 1, kLessOrEqual = 2, kUnequal = 4 };
enum Rounding : uint32_t { kToNearest = 8, kDownwards = 9, kUpwards = 10, kTowardsZero = 11 };

constexpr int kOfAnyType[] = {
    NPUKIT_OP_CAST, NPUKIT_OP_BITCAST, NPUKIT_OP_SELECT, NPUKIT_OP_NEG, NPUKIT_OP_ABS, NPUKIT_OP_ADD, NPUKIT_OP_SUB,
    NPUKIT_OP_MUL,  NPUKIT_OP_FMA,     NPUKIT_OP_MIN,    NPUKIT_OP_MAX, NPUKIT_OP_EQ,  NPUKIT_OP_NE,  NPUKIT_OP_LT,
    NPUKIT_OP_LE,   NPUKIT_OP_NOT,     NPUKIT_OP_AND,    NPUKIT_OP_OR,  NPUKIT_OP_XOR, NPUKIT_OP_SHL, NPUKIT_OP_SHR};
constexpr int kOfFloatsAlone[] = {NPUKIT_OP_DIV,  NPUKIT_OP_FLOOR, NPUKIT_OP_CEIL, NPUKIT_OP_TRUNC,   NPUKIT_OP_ROUND,
                                  NPUKIT_OP_SQRT, NPUKIT_OP_EXP,   NPUKIT_OP_ERF,  NPUKIT_OP_COPYSIGN};

}  // namespace

bool VectorCode::Computes(const vm::Instruction& instruction, DType from) {
  if (ValueSize(from) != 4 || ValueSize(instruction.dtype) != 4) {
    return false;
  }
  return std::ranges::count(kOfAnyType, instruction.opcode) > 0 ||
         (from == NPUKIT_FLOAT32 && std::ranges::count(kOfFloatsAlone, instruction.opcode) > 0);
}

int VectorCode::Compute(const vm::Instruction& instruction, DType from, const std::array<int, 3>& args) {
  const auto [a, b, c] = args;
  switch (instruction.opcode) {
    case NPUKIT_OP_BITCAST: return a;
    case NPUKIT_OP_CAST: return Cast(a, from, DType(instruction.dtype));
    case NPUKIT_OP_SELECT: return Add(VectorOp::kSelect, a, b, c);
    default:
      return from == NPUKIT_FLOAT32 ? OfFloats(instruction.opcode, a, b, c)
                                    : OfIntegers(instruction.opcode, from, a, b, c);
  }
}

int VectorCode::Load(int operand, DType dtype) {
  switch (dtype) {
    case NPUKIT_BOOL: {
      const int byte = Load(operand, NPUKIT_UINT8);
      return Add(VectorOp::kMinIntegers, byte, Bits(1));
    }
    case NPUKIT_BFLOAT16: {
      const int half = Load(operand, NPUKIT_INT16);
      return Add(VectorOp::kShiftLeft, half, Bits(16));
    }
    default: return Access(VectorOp::kLoad, operand, kNoVector, dtype);
  }
}

void VectorCode::Store(int operand, DType dtype, int value) {
  if (dtype == NPUKIT_BFLOAT16) {
    const int rounded = RoundedToBfloat16(value);
    value = Add(VectorOp::kShiftRight, rounded, Bits(16));
  }
  Access(VectorOp::kStore, operand, value, dtype);
}

void VectorCode::AddTo(int operand, int value) {
  const int sum = Add(VectorOp::kAdd, Load(operand, NPUKIT_FLOAT32), value);
  Store(operand, NPUKIT_FLOAT32, sum);
}

bool VectorCode::FitsBytes() const {
  using enum VectorOp;
  return std::ranges::all_of(steps_, [&](const VectorStep& step) {
    switch (step.op) {
      case kLoad:
      case kStore: return vm::SizeOf(step.dtype) == 1;
      case kMinIntegers: {  // As in loading a bool.
        const VectorStep& byte = steps_[step.args[0]];
        const VectorStep& limit = steps_[step.args[1]];
        return byte.op == kLoad && byte.dtype == NPUKIT_UINT8 && limit.op == kConstant && limit.immediate <= UINT8_MAX;
      }
      case kConstant:
      case kBroadcast:
      case kAddIntegers:
      case kSubtractIntegers:
      case kAnd:
      case kOr:
      case kXor: return true;
      default: return false;
    }
  });
}

int VectorCode::Add(VectorOp op, int a, int b, int c) {
  steps_.push_back({op, {a, b, c}});
  return int(steps_.size()) - 1;
}

int VectorCode::WithImmediate(VectorOp op, uint32_t immediate, int a, int b) {
  const int step = Add(op, a, b);
  steps_.back().immediate = immediate;
  return step;
}

int VectorCode::Access(VectorOp op, int operand, int value, DType dtype) {
  const int step = WithImmediate(op, operand, value);
  steps_.back().dtype = dtype;
  return step;
}

int VectorCode::Real(float value) { return Bits(std::bit_cast<uint32_t>(value)); }

int VectorCode::OfFloats(int opcode, int a, int b, int c) {
  using enum VectorOp;
  switch (opcode) {
    case NPUKIT_OP_NEG: return Add(kXor, a, Bits(kSignBit));
    case NPUKIT_OP_ABS: return Add(kAnd, a, Bits(~kSignBit));
    case NPUKIT_OP_ADD: return Add(kAdd, a, b);
    case NPUKIT_OP_SUB: return Add(kSubtract, a, b);
    case NPUKIT_OP_MUL: return Add(kMultiply, a, b);
    case NPUKIT_OP_DIV: return Add(kDivide, a, b);
    case NPUKIT_OP_FMA: return Add(kMultiplyAdd, a, b, c);
    case NPUKIT_OP_MIN: return Add(kKeepNaN, a, Add(kMin, a, b));
    case NPUKIT_OP_MAX: return Add(kKeepNaN, a, Add(kMax, a, b));
    case NPUKIT_OP_EQ: return WithImmediate(kCompare, kEqual, a, b);
    case NPUKIT_OP_NE: return WithImmediate(kCompare, kUnequal, a, b);
    case NPUKIT_OP_LT: return WithImmediate(kCompare, kLess, a, b);
    case NPUKIT_OP_LE: return WithImmediate(kCompare, kLessOrEqual, a, b);
    case NPUKIT_OP_FLOOR: return WithImmediate(kRound, kDownwards, a);
    case NPUKIT_OP_CEIL: return WithImmediate(kRound, kUpwards, a);
    case NPUKIT_OP_TRUNC: return WithImmediate(kRound, kTowardsZero, a);
    case NPUKIT_OP_ROUND: return WithImmediate(kRound, kToNearest, a);
    case NPUKIT_OP_SQRT: return Add(kSqrt, a);
    case NPUKIT_OP_EXP: return Exp(a);
    case NPUKIT_OP_ERF: return Erf(a);
    default: {
      const int magnitude = Add(kAnd, a, Bits(~kSignBit));
      return Add(kOr, magnitude, Add(kAnd, b, Bits(kSignBit)));
    }
  }
}

int VectorCode::OfIntegers(int opcode, DType type, int a, int b, int c) {
  using enum VectorOp;
  const auto negation = [&](int condition) { return Add(kXor, condition, Bits(1)); };
  switch (opcode) {
    case NPUKIT_OP_NEG: return Add(kSubtractIntegers, Bits(0), a);
    case NPUKIT_OP_ABS: return Add(kMaxIntegers, a, Add(kSubtractIntegers, Bits(0), a));
    case NPUKIT_OP_ADD: return Add(kAddIntegers, a, b);
    case NPUKIT_OP_SUB: return Add(kSubtractIntegers, a, b);
    case NPUKIT_OP_MUL: return Add(kMultiplyIntegers, a, b);
    case NPUKIT_OP_FMA: return Add(kAddIntegers, Add(kMultiplyIntegers, a, b), c);
    case NPUKIT_OP_MIN: return Add(kMinIntegers, a, b);
    case NPUKIT_OP_MAX: return Add(kMaxIntegers, a, b);
    case NPUKIT_OP_EQ: return Add(kEqualIntegers, a, b);
    case NPUKIT_OP_NE: return negation(Add(kEqualIntegers, a, b));
    case NPUKIT_OP_LT: return Add(kGreaterIntegers, b, a);
    case NPUKIT_OP_LE: return negation(Add(kGreaterIntegers, a, b));
    case NPUKIT_OP_NOT: return Add(kXor, a, Bits(type == NPUKIT_BOOL ? 1 : ~0U));
    case NPUKIT_OP_AND: return Add(kAnd, a, b);
    case NPUKIT_OP_OR: return Add(kOr, a, b);
    case NPUKIT_OP_XOR: return Add(kXor, a, b);
    case NPUKIT_OP_SHL: return Add(kShiftLeft, a, b);
    default: return Add(kShiftRight, a, b);
  }
}

// To a narrow dtype, `x` already has that dtype's value type.
int VectorCode::Cast(int x, DType from, DType to) {
  using enum VectorOp;
  if (from == to) {
    return x;
  }
  switch (to) {
    case NPUKIT_BOOL:
      return from == NPUKIT_FLOAT32 ? OfFloats(NPUKIT_OP_NE, x, Bits(0), kNoVector)
                                    : OfIntegers(NPUKIT_OP_NE, from, x, Bits(0), kNoVector);
    case NPUKIT_FLOAT32: return Add(kToFloat, x);
    case NPUKIT_INT32: return from == NPUKIT_FLOAT32 ? Add(kToInteger, x) : x;
    case NPUKIT_FLOAT16: return Add(kThroughHalf, x);
    case NPUKIT_BFLOAT16: {
      const int rounded = RoundedToBfloat16(x);
      return Add(kAnd, rounded, Bits(0xFFFF0000));
    }
    case NPUKIT_UINT8: return Add(kAnd, x, Bits(0xFF));
    default: {
      const int spare_bits = Bits(32 - 8 * vm::SizeOf(to));
      return Add(kShiftRight, Add(kShiftLeft, x, spare_bits), spare_bits);
    }
  }
}

// The result is in the upper half. A NaN becomes the usual one, whose bits no carry can reach.
int VectorCode::RoundedToBfloat16(int x) {
  using enum VectorOp;
  const int upper = Add(kShiftRight, x, Bits(16));
  const int is_odd = Add(kAnd, upper, Bits(1));
  const int almost = Add(kAddIntegers, x, Bits(0x7FFF));
  const int rounded = Add(kAddIntegers, almost, is_odd);
  const int is_number = WithImmediate(kCompare, kEqual, x, x);
  return Add(kSelect, is_number, rounded, Bits(0x7FC00000));
}

int VectorCode::Polynomial(int x, std::span<const float> highest_first) {
  int sum = Real(highest_first[0]);
  for (const float coefficient : highest_first.subspan(1)) {
    sum = Add(VectorOp::kMultiplyAdd, sum, x, Real(coefficient));
  }
  return sum;
}

int VectorCode::Exp(int x) {
  using enum VectorOp;
  constexpr float kOverflows = 100;
  x = Add(kMax, Real(kExpUnderflows), x);
  x = Add(kMin, Real(kOverflows), x);
  const int n = WithImmediate(kRound, kToNearest, Add(kMultiply, x, Real(M_LOG2E)));
  int rest = Add(kMultiplyAdd, n, Real(-kLn2High), x);
  rest = Add(kMultiplyAdd, n, Real(-kLn2Low), rest);
  int result = Polynomial(rest, kExpSeries);
  if (has_avx512_) {
    return Add(kScale, result, n);
  }
  // 2^n may not be a normal number, but its two halves are. Only the second product rounds.
  const int power = Add(kToInteger, n);
  const int half = Add(kShiftRight, power, Bits(1));
  for (const int part : {half, Add(kSubtractIntegers, power, half)}) {
    const int biased = Add(kAddIntegers, part, Bits(127));
    result = Add(kMultiply, result, Add(kShiftLeft, biased, Bits(23)));
  }
  return result;
}

int VectorCode::Erf(int x) {
  using enum VectorOp;
  const int magnitude = Add(kAnd, x, Bits(~kSignBit));
  const int square = Add(kMultiply, x, x);
  const int above = Add(kMultiply, magnitude, Polynomial(square, kErfP));
  const int ratio = Add(kDivide, above, Polynomial(square, kErfQ));
  const int bounded = Add(kMin, Real(1), ratio);
  const int saturates = WithImmediate(kCompare, kLess, Real(kErfSaturates), magnitude);
  const int result = Add(kSelect, saturates, Real(1), bounded);
  return Add(kOr, result, Add(kAnd, x, Bits(kSignBit)));
}

}  // namespace npukit::host

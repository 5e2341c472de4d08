// The body of a loop over vectors of 4-byte lanes, in operations that are each about one machine instruction.
#pragma once

#include <array>
#include <vector>

#include "core/vm/program.h"

namespace npukit::host {

enum class VectorOp : uint8_t {
  // These two are the same all along a row.
  kConstant,
  kBroadcast,  // The first element of its operand.

  kLoad,  // Integers are extended, and fp16 is converted.
  kStore,
  kSum,  // Leaves one vector of partial sums for each row.
  kPrefetch,

  kAdd,
  kSubtract,
  kMultiply,
  kDivide,
  kMultiplyAdd,
  kMin,  // These two give their second argument if either is NaN.
  kMax,
  kKeepNaN,  // The first argument if it is NaN, or else the second.
  kSqrt,
  kRound,  // The immediate is that of vroundps.
  kScale,  // a * 2^b. Only AVX-512 has it.
  kThroughHalf,
  kToFloat,
  kToInteger,

  kAddIntegers,
  kSubtractIntegers,
  kMultiplyIntegers,
  kMinIntegers,
  kMaxIntegers,
  kAnd,
  kOr,
  kXor,
  kShiftLeft,
  kShiftRight,

  // A condition is 0 or 1.
  kCompare,  // The immediate is that of vcmpps.
  kEqualIntegers,
  kGreaterIntegers,
  kSelect,
};

inline constexpr int kNoVector = -1;

struct VectorStep {
  VectorOp op;
  std::array<int, 3> args = {kNoVector, kNoVector, kNoVector};  // Earlier steps.
  uint32_t immediate = 0;                                       // For an access, the number of its operand.
  vm::DType dtype = NPUKIT_INT32;                               // Of an access.
};

// Each method returns the step that has the result.
class VectorCode {
 public:
  explicit VectorCode(bool has_avx512) : has_avx512_(has_avx512) {}

  // Whether `Compute` takes the instruction. `from` is the type of its arguments, a SELECT's condition aside.
  static bool Computes(const vm::Instruction& instruction, vm::DType from);
  int Compute(const vm::Instruction& instruction, vm::DType from, const std::array<int, 3>& args);

  int Broadcast(int operand) { return Access(VectorOp::kBroadcast, operand); }
  int Load(int operand, vm::DType dtype);
  void Store(int operand, vm::DType dtype, int value);
  void AddTo(int operand, int value);
  void Sum(int operand, int value) { Access(VectorOp::kSum, operand, value); }
  void Prefetch(int operand) { Access(VectorOp::kPrefetch, operand); }

  // Whether it loads and stores only bytes, and no step lets the higher bits of a lane reach the lowest eight.
  bool FitsBytes() const;

  const std::vector<VectorStep>& steps() const { return steps_; }
  bool has_avx512() const { return has_avx512_; }

 private:
  int Add(VectorOp op, int a, int b = kNoVector, int c = kNoVector);
  int WithImmediate(VectorOp op, uint32_t immediate, int a, int b = kNoVector);
  int Access(VectorOp op, int operand, int value = kNoVector, vm::DType dtype = NPUKIT_INT32);
  int Bits(uint32_t bits) { return WithImmediate(VectorOp::kConstant, bits, kNoVector); }
  int Real(float value);

  int OfFloats(int opcode, int a, int b, int c);
  int OfIntegers(int opcode, vm::DType type, int a, int b, int c);
  int Cast(int x, vm::DType from, vm::DType to);
  int RoundedToBfloat16(int x);
  int Polynomial(int x, std::span<const float> highest_first);
  int Exp(int x);
  int Erf(int x);

  bool has_avx512_;
  std::vector<VectorStep> steps_;
};

}  // namespace npukit::host

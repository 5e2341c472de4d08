// The instruction table, and views of programs and launches.
#pragma once

#include <span>
#include <string>
#include <string_view>

#include "core/vm/dtype.h"

namespace npukit::vm {

using Instruction = npukit_instruction;
using Opcode = npukit_opcode;

enum class OpcodeKind : uint8_t {
  kUniform,     // A constant, or one of the launch's scalars.
  kIndex,       // The value of a map.
  kLoad,        // Reads memory.
  kWrite,       // Writes memory, and defines no value.
  kCheck,       // Is there to raise a fault.
  kConversion,  // From one type to another.
  kArithmetic,  // An exact or correctly rounded function of its arguments.
  kElementary,  // A function that a driver may approximate, such as exp.
  kComparison,  // Gives a bool.
  kReduction,   // From the elements of a row to one value.
  kScan,        // From the elements of a row to a running total.
  kRandom,      // Counter-based random bits.
  kCall,        // See kCallOpcode.
};

// Roughly how long an instruction takes for one element, as a multiple of an addition.
inline constexpr int kLowCost = 1;
inline constexpr int kMediumCost = 6;
inline constexpr int kHighCost = 24;

struct OpcodeInfo {
  std::string_view name;
  OpcodeKind kind;
  int arity;       // Arguments that are required.
  uint32_t types;  // For the result; for a comparison, the arguments.
  int cost;
};

// Applies function number `slot` of a compiler's own list to one, two or three arguments. It is not in the ABI, so the
// verifier refuses it and no driver sees it. It lets a compiler build and optimize a loop that it will run itself.
inline constexpr Opcode kCallOpcode = NPUKIT_OPCODE_COUNT;

// In the order of npukit_opcode.
inline constexpr OpcodeInfo kOpcodes[] = {
    {"constant", OpcodeKind::kUniform, 0, kAllDTypes, kLowCost},
    {"scalar", OpcodeKind::kUniform, 0, kAllDTypes, kLowCost},
    {"index", OpcodeKind::kIndex, 0, kIntegers, kLowCost},
    {"load", OpcodeKind::kLoad, 0, kAllDTypes, kLowCost},
    {"store", OpcodeKind::kWrite, 1, kAllDTypes, kLowCost},
    {"atomic", OpcodeKind::kWrite, 1, kAllDTypes, kLowCost},
    {"check_index", OpcodeKind::kCheck, 2, kBools, kLowCost},
    {"assert", OpcodeKind::kCheck, 1, kBools, kLowCost},
    {"cast", OpcodeKind::kConversion, 1, kAllDTypes, kLowCost},
    {"bitcast", OpcodeKind::kConversion, 1, kNumbers, kLowCost},
    {"neg", OpcodeKind::kArithmetic, 1, kNumbers, kLowCost},
    {"abs", OpcodeKind::kArithmetic, 1, kNumbers, kLowCost},
    {"add", OpcodeKind::kArithmetic, 2, kNumbers, kLowCost},
    {"sub", OpcodeKind::kArithmetic, 2, kNumbers, kLowCost},
    {"mul", OpcodeKind::kArithmetic, 2, kNumbers, kLowCost},
    {"div", OpcodeKind::kArithmetic, 2, kNumbers, kLowCost},
    {"rem", OpcodeKind::kArithmetic, 2, kNumbers, kHighCost},
    {"pow", OpcodeKind::kElementary, 2, kNumbers, kHighCost},
    {"fma", OpcodeKind::kArithmetic, 3, kNumbers, kLowCost},
    {"min", OpcodeKind::kArithmetic, 2, kAllDTypes, kLowCost},
    {"max", OpcodeKind::kArithmetic, 2, kAllDTypes, kLowCost},
    {"eq", OpcodeKind::kComparison, 2, kAllDTypes, kLowCost},
    {"ne", OpcodeKind::kComparison, 2, kAllDTypes, kLowCost},
    {"lt", OpcodeKind::kComparison, 2, kAllDTypes, kLowCost},
    {"le", OpcodeKind::kComparison, 2, kAllDTypes, kLowCost},
    {"select", OpcodeKind::kArithmetic, 3, kAllDTypes, kLowCost},
    {"not", OpcodeKind::kArithmetic, 1, kBools | kIntegers, kLowCost},
    {"and", OpcodeKind::kArithmetic, 2, kBools | kIntegers, kLowCost},
    {"or", OpcodeKind::kArithmetic, 2, kBools | kIntegers, kLowCost},
    {"xor", OpcodeKind::kArithmetic, 2, kBools | kIntegers, kLowCost},
    {"shl", OpcodeKind::kArithmetic, 2, kIntegers, kLowCost},
    {"shr", OpcodeKind::kArithmetic, 2, kIntegers, kLowCost},
    {"floor", OpcodeKind::kArithmetic, 1, kFloats, kLowCost},
    {"ceil", OpcodeKind::kArithmetic, 1, kFloats, kLowCost},
    {"trunc", OpcodeKind::kArithmetic, 1, kFloats, kLowCost},
    {"round", OpcodeKind::kArithmetic, 1, kFloats, kLowCost},
    {"sqrt", OpcodeKind::kArithmetic, 1, kFloats, kLowCost},
    {"exp", OpcodeKind::kElementary, 1, kFloats, kMediumCost},
    {"exp2", OpcodeKind::kElementary, 1, kFloats, kMediumCost},
    {"expm1", OpcodeKind::kElementary, 1, kFloats, kMediumCost},
    {"log", OpcodeKind::kElementary, 1, kFloats, kMediumCost},
    {"log2", OpcodeKind::kElementary, 1, kFloats, kMediumCost},
    {"log10", OpcodeKind::kElementary, 1, kFloats, kMediumCost},
    {"log1p", OpcodeKind::kElementary, 1, kFloats, kMediumCost},
    {"sin", OpcodeKind::kElementary, 1, kFloats, kMediumCost},
    {"cos", OpcodeKind::kElementary, 1, kFloats, kMediumCost},
    {"tan", OpcodeKind::kElementary, 1, kFloats, kMediumCost},
    {"asin", OpcodeKind::kElementary, 1, kFloats, kMediumCost},
    {"acos", OpcodeKind::kElementary, 1, kFloats, kMediumCost},
    {"atan", OpcodeKind::kElementary, 1, kFloats, kMediumCost},
    {"sinh", OpcodeKind::kElementary, 1, kFloats, kMediumCost},
    {"cosh", OpcodeKind::kElementary, 1, kFloats, kMediumCost},
    {"tanh", OpcodeKind::kElementary, 1, kFloats, kMediumCost},
    {"asinh", OpcodeKind::kElementary, 1, kFloats, kMediumCost},
    {"acosh", OpcodeKind::kElementary, 1, kFloats, kMediumCost},
    {"atanh", OpcodeKind::kElementary, 1, kFloats, kMediumCost},
    {"erf", OpcodeKind::kElementary, 1, kFloats, kMediumCost},
    {"erfc", OpcodeKind::kElementary, 1, kFloats, kMediumCost},
    {"lgamma", OpcodeKind::kElementary, 1, kFloats, kMediumCost},
    {"atan2", OpcodeKind::kElementary, 2, kFloats, kMediumCost},
    {"hypot", OpcodeKind::kElementary, 2, kFloats, kMediumCost},
    {"copysign", OpcodeKind::kArithmetic, 2, kFloats, kLowCost},
    {"reduce", OpcodeKind::kReduction, 1, kAllDTypes, kLowCost},
    {"arg_reduce", OpcodeKind::kReduction, 2, kIntegers, kLowCost},
    {"welford", OpcodeKind::kReduction, 1, kFloats, kLowCost},
    {"scan", OpcodeKind::kScan, 1, kAllDTypes, kMediumCost},
    {"philox", OpcodeKind::kRandom, 3, Bit(NPUKIT_INT32), kHighCost},
    {"call", OpcodeKind::kCall, 1, kAllDTypes, kHighCost},
};
static_assert(std::size(kOpcodes) == kCallOpcode + 1);

struct CombineInfo {
  std::string_view name;
  Opcode opcode;
};

// In the order of npukit_combine.
inline constexpr CombineInfo kCombines[] = {{"sum", NPUKIT_OP_ADD},
                                            {"product", NPUKIT_OP_MUL},
                                            {"least", NPUKIT_OP_MIN},
                                            {"greatest", NPUKIT_OP_MAX},
                                            {"parity", NPUKIT_OP_XOR}};

constexpr OpcodeKind KindOf(int op) { return kOpcodes[op].kind; }

constexpr bool IsWrite(int op) { return KindOf(op) == OpcodeKind::kWrite; }
constexpr bool IsAccess(int op) { return KindOf(op) == OpcodeKind::kLoad || IsWrite(op); }
constexpr bool UsesMap(int op) { return KindOf(op) == OpcodeKind::kIndex || IsAccess(op); }
constexpr bool IsComparison(int op) { return KindOf(op) == OpcodeKind::kComparison; }
constexpr bool IsElementary(int op) { return KindOf(op) == OpcodeKind::kElementary; }
constexpr bool IsReduction(int op) { return KindOf(op) == OpcodeKind::kReduction; }
constexpr bool DefinesValue(int op) { return !IsWrite(op) && op != NPUKIT_OP_ASSERT; }
constexpr bool HasEffect(int op) { return IsWrite(op) || KindOf(op) == OpcodeKind::kCheck; }

// Whether `Builder::Apply` builds it, and `Evaluate` computes it.
constexpr bool IsArithmetic(int op) {
  return KindOf(op) == OpcodeKind::kArithmetic || IsElementary(op) || IsComparison(op);
}

// Whether it makes a value from its arguments alone: it is no source, access or check.
constexpr bool Computes(int op) { return kOpcodes[op].arity > 0 && !HasEffect(op); }

// Whether its `mode` is an npukit_combine.
constexpr bool Combines(int op) {
  return op == NPUKIT_OP_ATOMIC || op == NPUKIT_OP_REDUCE || op == NPUKIT_OP_ARG_REDUCE || op == NPUKIT_OP_SCAN;
}

constexpr bool HasArg(const Instruction& instruction, int i) { return instruction.args[i] != NPUKIT_NO_VALUE; }

// Whether an access has an OFFSET or a PREDICATE, so that only running it can tell if it stays in its buffer.
constexpr bool IsGuarded(const Instruction& access) { return HasArg(access, 1) || HasArg(access, 2); }

// For each point that it runs on. A uniform instruction runs once for the launch, which counts as nothing.
constexpr int CostOf(const Instruction& instruction) {
  if (instruction.scope == NPUKIT_UNIFORM) {
    return 0;
  }
  if (IsAccess(instruction.opcode) && IsGuarded(instruction)) {
    return kMediumCost;
  }
  return kOpcodes[instruction.opcode].cost;
}

inline std::span<const Instruction> Instructions(const npukit_program& program) {
  return {program.instructions, program.instruction_count};
}

// The offset of a map, followed by its strides.
inline const int64_t* MapOf(const npukit_launch& launch, int map) { return launch.maps + map * (launch.rank + 1); }

// The scope and the phase that follow from the opcode and the arguments, which lie in `earlier`. An instruction
// that uses a map may have a finer scope than this.
npukit_scope ImpliedScope(const Instruction& instruction, const Instruction* earlier);
int ImpliedPhase(const Instruction& instruction, const Instruction* earlier);

// The first rule of driver.h that is broken, or "". A launch is checked against a sound program.
std::string Verify(const npukit_program& program);
std::string Verify(const npukit_program& program, const npukit_launch& launch);

// A listing for people: one line for each instruction of a program that is sound, or that a Builder holds.
std::string Print(const npukit_program& program);

}  // namespace npukit::vm

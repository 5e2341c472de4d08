// The instruction table, and views of programs and launches.
#pragma once

#include <span>
#include <string>
#include <string_view>

#include "core/vm/dtype.h"

namespace npukit::vm {

using Instruction = npukit_instruction;
using Opcode = npukit_opcode;

struct OpcodeInfo {
  std::string_view name;
  int arity;       // Arguments that are required.
  uint32_t types;  // For the result; for a comparison, the arguments.
};

// In the order of npukit_opcode.
// clang-format off
inline constexpr OpcodeInfo kOpcodes[NPUKIT_OPCODE_COUNT] = {
    {"constant", 0, kAllDTypes}, {"scalar", 0, kAllDTypes}, {"index", 0, kIntegers},
    {"load", 0, kAllDTypes}, {"store", 1, kAllDTypes}, {"atomic", 1, kAllDTypes},
    {"check_index", 2, kBools}, {"assert", 1, kBools},
    {"cast", 1, kAllDTypes}, {"bitcast", 1, kNumbers},
    {"neg", 1, kNumbers}, {"abs", 1, kNumbers}, {"add", 2, kNumbers}, {"sub", 2, kNumbers}, {"mul", 2, kNumbers},
    {"div", 2, kNumbers}, {"rem", 2, kNumbers}, {"pow", 2, kNumbers}, {"fma", 3, kNumbers},
    {"min", 2, kAllDTypes}, {"max", 2, kAllDTypes},
    {"eq", 2, kAllDTypes}, {"ne", 2, kAllDTypes}, {"lt", 2, kAllDTypes}, {"le", 2, kAllDTypes},
    {"select", 3, kAllDTypes},
    {"not", 1, kBools | kIntegers}, {"and", 2, kBools | kIntegers}, {"or", 2, kBools | kIntegers},
    {"xor", 2, kBools | kIntegers}, {"shl", 2, kIntegers}, {"shr", 2, kIntegers},
    {"floor", 1, kFloats}, {"ceil", 1, kFloats}, {"trunc", 1, kFloats}, {"round", 1, kFloats}, {"sqrt", 1, kFloats},
    {"exp", 1, kFloats}, {"exp2", 1, kFloats}, {"expm1", 1, kFloats},
    {"log", 1, kFloats}, {"log2", 1, kFloats}, {"log10", 1, kFloats}, {"log1p", 1, kFloats},
    {"sin", 1, kFloats}, {"cos", 1, kFloats}, {"tan", 1, kFloats},
    {"asin", 1, kFloats}, {"acos", 1, kFloats}, {"atan", 1, kFloats},
    {"sinh", 1, kFloats}, {"cosh", 1, kFloats}, {"tanh", 1, kFloats},
    {"asinh", 1, kFloats}, {"acosh", 1, kFloats}, {"atanh", 1, kFloats},
    {"erf", 1, kFloats}, {"erfc", 1, kFloats}, {"lgamma", 1, kFloats},
    {"atan2", 2, kFloats}, {"hypot", 2, kFloats}, {"copysign", 2, kFloats},
    {"reduce", 1, kAllDTypes}, {"arg_reduce", 2, kIntegers}, {"welford", 1, kFloats}, {"scan", 1, kAllDTypes},
    {"philox", 3, Bit(NPUKIT_INT32)},
};
// clang-format on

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

constexpr bool IsWrite(int op) { return op == NPUKIT_OP_STORE || op == NPUKIT_OP_ATOMIC; }
constexpr bool IsAccess(int op) { return op == NPUKIT_OP_LOAD || IsWrite(op); }
constexpr bool UsesMap(int op) { return op == NPUKIT_OP_INDEX || IsAccess(op); }
constexpr bool IsComparison(int op) { return op >= NPUKIT_OP_EQ && op <= NPUKIT_OP_LE; }
constexpr bool IsReduction(int op) { return op >= NPUKIT_OP_REDUCE && op <= NPUKIT_OP_WELFORD; }
constexpr bool DefinesValue(int op) { return !IsWrite(op) && op != NPUKIT_OP_ASSERT; }
constexpr bool HasEffect(int op) { return !DefinesValue(op) || op == NPUKIT_OP_CHECK_INDEX; }
constexpr bool Combines(int op) {
  return op == NPUKIT_OP_ATOMIC || op == NPUKIT_OP_REDUCE || op == NPUKIT_OP_ARG_REDUCE || op == NPUKIT_OP_SCAN;
}

constexpr bool HasArg(const Instruction& instruction, int i) { return instruction.args[i] != NPUKIT_NO_VALUE; }

// Whether an access has an OFFSET or a PREDICATE, so that only running it can tell if it stays in its buffer.
constexpr bool IsGuarded(const Instruction& access) { return HasArg(access, 1) || HasArg(access, 2); }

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

// One line for each instruction of a sound program.
std::string Print(const npukit_program& program);

}  // namespace npukit::vm

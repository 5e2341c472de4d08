#include <algorithm>
#include <array>
#include <tuple>

#include "core/vm/program.h"

namespace npukit::vm {
namespace {

using std::to_string;

constexpr int kAbsent = -1, kAnyType = -2;

// The type that each argument must have, if it is there.
std::array<int, 3> Signature(const Instruction& instruction, const Instruction* earlier) {
  const int op = instruction.opcode, type = ValueType(instruction.dtype);
  if (IsAccess(op)) return {IsWrite(op) ? type : kAbsent, NPUKIT_INT64, NPUKIT_BOOL};
  if (IsComparison(op)) return {kAnyType, ValueType(earlier[instruction.args[0]].dtype), kAbsent};
  switch (op) {
    case NPUKIT_OP_CHECK_INDEX: return {NPUKIT_INT64, NPUKIT_INT64, NPUKIT_BOOL};
    case NPUKIT_OP_PHILOX: return {NPUKIT_INT64, NPUKIT_INT64, NPUKIT_INT64};
    case NPUKIT_OP_SELECT: return {NPUKIT_BOOL, type, type};
    case NPUKIT_OP_CAST: return {kAnyType, kAbsent, kAbsent};
    case NPUKIT_OP_ARG_REDUCE: return {kAnyType, type, kAbsent};
    case NPUKIT_OP_BITCAST:
      if (SizeOf(type) == 4) return {IsFloat(type) ? NPUKIT_INT32 : NPUKIT_FLOAT32, kAbsent, kAbsent};
      return {IsFloat(type) ? NPUKIT_INT64 : NPUKIT_FLOAT64, kAbsent, kAbsent};
  }
  const int arity = kOpcodes[op].arity;
  return {arity > 0 ? type : kAbsent, arity > 1 ? type : kAbsent, arity > 2 ? type : kAbsent};
}

std::string TypeName(int dtype) { return std::string(kDTypes[dtype].name); }

std::string VerifyArguments(const Instruction& instruction, int position, const Instruction* earlier) {
  for (int i = 0; i < 3; ++i) {
    const int arg = instruction.args[i];
    if (!HasArg(instruction, i)) {
      if (i < kOpcodes[instruction.opcode].arity) return "argument " + to_string(i) + " is missing";
    } else if (arg >= position || !DefinesValue(earlier[arg].opcode)) {
      return "%" + to_string(arg) + " is not an earlier value";
    }
  }
  const auto signature = Signature(instruction, earlier);
  for (int i = 0; i < 3; ++i) {
    if (!HasArg(instruction, i) || signature[i] == kAnyType) continue;
    if (signature[i] == kAbsent) return "it takes no argument " + to_string(i);
    const int type = ValueType(earlier[instruction.args[i]].dtype);
    if (type != signature[i]) {
      return "argument " + to_string(i) + " is " + TypeName(type) + ", not " + TypeName(signature[i]);
    }
  }
  return "";
}

bool ModeIsValid(const Instruction& instruction) {
  const int op = instruction.opcode, mode = instruction.mode;
  if (op == NPUKIT_OP_CHECK_INDEX) return mode <= 1;
  if (op == NPUKIT_OP_ARG_REDUCE) return mode == NPUKIT_LEAST || mode == NPUKIT_GREATEST;
  if (!Combines(op)) return mode == 0;
  return mode < std::ssize(kCombines) && kOpcodes[kCombines[mode].opcode].types & Bit(instruction.dtype);
}

std::string VerifyInstruction(const npukit_program& program, int position) {
  const Instruction& instruction = program.instructions[position];
  const int op = instruction.opcode, dtype = instruction.dtype;
  if (dtype >= NPUKIT_DTYPE_COUNT) return "there is no dtype " + to_string(dtype);
  const uint32_t types = IsComparison(op) ? kBools : kOpcodes[op].types;
  const bool may_be_narrow = IsAccess(op) || op == NPUKIT_OP_CAST;
  if (!(types & Bit(dtype)) || (!may_be_narrow && ValueType(dtype) != dtype)) return "it cannot be " + TypeName(dtype);
  if (!ModeIsValid(instruction)) return "mode " + to_string(instruction.mode) + " does not apply";
  if (auto error = VerifyArguments(instruction, position, program.instructions); !error.empty()) return error;

  const uint32_t slots = IsAccess(op) ? program.buffer_count : op == NPUKIT_OP_SCALAR ? program.scalar_count : 1;
  if (instruction.slot >= slots) return "there is no slot " + to_string(instruction.slot);
  if (instruction.map >= (UsesMap(op) ? program.map_count : 1)) return "there is no map " + to_string(instruction.map);
  if (op == NPUKIT_OP_CONSTANT && !IsFloat(dtype) &&
      Cast(instruction.immediate, NPUKIT_INT64, DType(dtype)).i != instruction.immediate.i) {
    return to_string(instruction.immediate.i) + " is no " + TypeName(dtype);
  }

  const int scope = ImpliedScope(instruction, program.instructions);
  if (instruction.scope != scope && !(UsesMap(op) && instruction.scope == NPUKIT_ELEMENT)) {
    return "its scope is " + to_string(instruction.scope) + ", not " + to_string(scope);
  }
  const int phase = ImpliedPhase(instruction, program.instructions);
  if (instruction.phase != phase) return "its phase is " + to_string(instruction.phase) + ", not " + to_string(phase);
  return "";
}

std::string VerifyAccess(const Instruction& access, const npukit_launch& launch) {
  const npukit_buffer& buffer = launch.buffers[access.slot];
  const uint32_t needed = IsWrite(access.opcode) ? NPUKIT_WRITE : NPUKIT_READ;
  const auto name = [&] { return "buffer " + to_string(access.slot); };
  if (!(buffer.access & needed)) return name() + (needed == NPUKIT_READ ? " is not readable" : " is not writable");
  if (buffer.offset & (SizeOf(access.dtype) - 1)) return name() + " is not aligned to its elements";
  if (IsGuarded(access)) return "";

  const int64_t* map = MapOf(launch, access.map);
  __int128 first = map[0], last = map[0];
  for (int d = 0; d < (access.scope == NPUKIT_ROW ? launch.parallel_rank : launch.rank); ++d) {
    if (launch.sizes[d] == 0) return "";
    (map[1 + d] < 0 ? first : last) += __int128{map[1 + d]} * (launch.sizes[d] - 1);
  }
  if (first >= 0 && (last + 1) * SizeOf(access.dtype) <= buffer.extent) return "";
  return "map " + to_string(access.map) + " reaches elements " + to_string(int64_t(first)) + " to " +
         to_string(int64_t(last)) + " of " + name() + ", which has " + to_string(buffer.extent / SizeOf(access.dtype));
}

}  // namespace

npukit_scope ImpliedScope(const Instruction& instruction, const Instruction* earlier) {
  if (IsReduction(instruction.opcode)) return NPUKIT_ROW;
  if (instruction.opcode == NPUKIT_OP_SCAN) return NPUKIT_ELEMENT;
  int scope = UsesMap(instruction.opcode) ? NPUKIT_ROW : NPUKIT_UNIFORM;
  for (const int arg : instruction.args) {
    if (arg != NPUKIT_NO_VALUE) scope = std::max<int>(scope, earlier[arg].scope);
  }
  return npukit_scope(scope);
}

int ImpliedPhase(const Instruction& instruction, const Instruction* earlier) {
  int phase = 0;
  for (const int arg : instruction.args) {
    if (arg != NPUKIT_NO_VALUE) phase = std::max<int>(phase, earlier[arg].phase);
  }
  return phase + IsReduction(instruction.opcode);
}

std::string Verify(const npukit_program& program) {
  const std::tuple<const char*, uint32_t, uint32_t> limits[] = {
      {"instructions", program.instruction_count, NPUKIT_MAX_INSTRUCTIONS},
      {"buffers", program.buffer_count, NPUKIT_MAX_BUFFERS},
      {"maps", program.map_count, NPUKIT_MAX_MAPS},
      {"scalars", program.scalar_count, NPUKIT_MAX_SCALARS}};
  for (const auto& [what, count, most] : limits) {
    if (count > most) return "the program has " + to_string(count) + " " + what + "; the limit is " + to_string(most);
  }

  std::array<int, NPUKIT_MAX_BUFFERS + NPUKIT_MAX_SCALARS> slot_types;
  slot_types.fill(kAbsent);
  for (int i = 0; i < int(program.instruction_count); ++i) {
    const Instruction& instruction = program.instructions[i];
    const int op = instruction.opcode;
    if (op >= NPUKIT_OPCODE_COUNT) return "instruction " + to_string(i) + ": there is no opcode " + to_string(op);
    std::string error = VerifyInstruction(program, i);
    if (error.empty() && (IsAccess(op) || op == NPUKIT_OP_SCALAR)) {
      int& type = slot_types[instruction.slot + (IsAccess(op) ? 0 : NPUKIT_MAX_BUFFERS)];
      if (type != kAbsent && type != instruction.dtype) error = "its slot was " + TypeName(type) + " before";
      type = instruction.dtype;
    }
    if (!error.empty()) return "instruction " + to_string(i) + " (" + std::string(kOpcodes[op].name) + "): " + error;
  }
  return "";
}

std::string Verify(const npukit_program& program, const npukit_launch& launch) {
  if (launch.rank > NPUKIT_MAX_RANK || launch.parallel_rank > launch.rank) {
    return "the launch has " + to_string(launch.parallel_rank) + " parallel dimensions of " + to_string(launch.rank) +
           "; the limit is " + to_string(NPUKIT_MAX_RANK);
  }
  int64_t points = 1;
  for (int d = 0; d < launch.rank; ++d) {
    if (launch.sizes[d] < (d < launch.parallel_rank) ||
        __builtin_mul_overflow(points, std::max<int64_t>(launch.sizes[d], 1), &points)) {
      return "dimension " + to_string(d) + " cannot have the size " + to_string(launch.sizes[d]);
    }
  }
  for (const Instruction& instruction : Instructions(program)) {
    if (!UsesMap(instruction.opcode)) continue;
    for (int d = launch.parallel_rank; instruction.scope == NPUKIT_ROW && d < launch.rank; ++d) {
      if (MapOf(launch, instruction.map)[1 + d] != 0) {
        return "map " + to_string(instruction.map) + " has row scope, but a stride in dimension " + to_string(d);
      }
    }
    if (!IsAccess(instruction.opcode)) continue;
    if (auto error = VerifyAccess(instruction, launch); !error.empty()) return error;
  }
  return "";
}

}  // namespace npukit::vm

#include <charconv>
#include <sstream>

#include "core/vm/program.h"

namespace npukit::vm {
namespace {

// The shortest text that reads back as the same number.
std::string Literal(DType type, Scalar value) {
  if (type == NPUKIT_BOOL) return value.i ? "true" : "false";
  if (!IsFloat(type)) return std::to_string(value.i);
  char text[32];
  return {text, (type == NPUKIT_FLOAT32 ? std::to_chars(text, std::end(text), value.f32)
                                        : std::to_chars(text, std::end(text), value.f64))
                    .ptr};
}

void PrintOperands(std::ostream& out, const Instruction& instruction) {
  const int op = instruction.opcode;
  const auto value = [&](int i) { return "%" + std::to_string(instruction.args[i]); };
  if (op == kCallOpcode) {
    out << " f" << instruction.slot;
    for (int i = 0; i < 3 && HasArg(instruction, i); ++i) {
      out << ", " << value(i);
    }
    return;
  }
  if (op == NPUKIT_OP_CONSTANT) out << " " << Literal(DType(instruction.dtype), instruction.immediate);
  if (op == NPUKIT_OP_SCALAR) out << " s" << instruction.slot;
  if (op == NPUKIT_OP_INDEX) out << " m" << instruction.map;
  if (IsAccess(op)) {
    out << " b" << instruction.slot << "[m" << instruction.map << (HasArg(instruction, 1) ? " + " + value(1) : "")
        << (IsWrite(op) ? "]," : "]");
  }
  for (int i = 0; i < kOpcodes[op].arity; ++i) out << (i ? ", " : " ") << value(i);
  if (op == NPUKIT_OP_ASSERT) out << ", " << instruction.immediate.i;
  if (kOpcodes[op].arity < 3 && HasArg(instruction, 2)) out << " if " << value(2);
}

}  // namespace

std::string Print(const npukit_program& program) {
  constexpr const char* kScopes[] = {"uniform ", "row     ", "element "};
  std::ostringstream out;
  int position = 0;
  for (const Instruction& instruction : Instructions(program)) {
    const int op = instruction.opcode;
    out << kScopes[instruction.scope];
    if (DefinesValue(op)) out << "%" << position << " = ";
    out << kOpcodes[op].name;
    if (Combines(op)) out << "." << kCombines[instruction.mode].name;
    if (op == NPUKIT_OP_CHECK_INDEX && instruction.mode) out << ".signed";
    out << "." << kDTypes[instruction.dtype].name;
    PrintOperands(out, instruction);
    out << "\n";
    ++position;
  }
  return out.str();
}

}  // namespace npukit::vm

#include "core/vm/facts.h"

#include <algorithm>

namespace npukit::vm {

ProgramFacts::ProgramFacts(const npukit_program& program) {
  for (const Instruction& instruction : Instructions(program)) {
    Add(instruction);
  }
}

void ProgramFacts::Add(const Instruction& instruction) {
  const int op = instruction.opcode;
  const bool is_float = IsFloat(instruction.dtype);
  dtypes |= Bit(instruction.dtype);
  if (is_float || IsAccess(op)) {
    required_dtypes |= Bit(instruction.dtype);
  }
  last_phase = std::max<int>(last_phase, instruction.phase);
  uses_elements |= instruction.scope == NPUKIT_ELEMENT || IsReduction(op);
  has_scans |= op == NPUKIT_OP_SCAN;
  const bool divides_integers = !is_float && (op == NPUKIT_OP_DIV || op == NPUKIT_OP_REM);
  may_fault |= op == NPUKIT_OP_CHECK_INDEX || op == NPUKIT_OP_ASSERT || divides_integers;
  if (op == NPUKIT_OP_SCALAR) {
    scalar_types[instruction.slot] = DType(instruction.dtype);
  }
  if (IsAccess(op)) {
    AddAccess(instruction);
  }
}

void ProgramFacts::AddAccess(const Instruction& access) {
  const bool has_offset = HasArg(access, 1);
  buffer_dtypes[access.slot] = DType(access.dtype);
  may_fault |= IsGuarded(access);
  if (access.opcode == NPUKIT_OP_LOAD) {
    buffer_accesses[access.slot] |= NPUKIT_READ;
    has_gathers |= has_offset;
  } else if (access.opcode == NPUKIT_OP_STORE) {
    buffer_accesses[access.slot] |= NPUKIT_WRITE;
    has_scatters |= has_offset;
    write_order_matters |= has_offset;
  } else {
    buffer_accesses[access.slot] |= NPUKIT_READ | NPUKIT_WRITE;
    has_scatters |= has_offset;
    has_atomics = true;
    atomic_dtypes |= Bit(access.dtype);
    const bool rounds = access.mode == NPUKIT_SUM || access.mode == NPUKIT_PRODUCT;
    write_order_matters |= IsFloat(access.dtype) && rounds;
  }
  writes_may_collide = has_atomics || has_scatters;
}

}  // namespace npukit::vm

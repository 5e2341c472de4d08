#include "core/drivers/codegen/routine.h"

#include <algorithm>
#include <bit>

namespace npukit::codegen {
namespace {

constexpr int kMostPoints = 16;
constexpr int kMostCostOfThread = 2048;  // In additions.
constexpr int kRegistersForLoads = 96;

}  // namespace

Routine::Routine(const npukit_program& program)
    : origins(vm::RenumberSlots(program, builder_)), facts(builder_.program()) {
  int cost = 1;
  int loaded_words = 1;
  bool writes_elements = false;
  for (const vm::Instruction& instruction : code()) {
    if (vm::IsAccess(instruction.opcode)) {
      accesses.push_back(instruction);
    }
    if (instruction.scope != finest_scope()) {
      continue;
    }
    const int words = vm::SizeOf(instruction.dtype) == 8 ? 2 : 1;
    cost += vm::CostOf(instruction) * words;
    loaded_words += instruction.opcode == NPUKIT_OP_LOAD ? words : 0;
    writes_elements |= facts.uses_elements && vm::IsWrite(instruction.opcode);
  }
  const int affordable = std::min(kMostCostOfThread / cost, kRegistersForLoads / loaded_words);
  most_points = int(std::bit_floor(unsigned(std::clamp(affordable, 1, kMostPoints))));
  has_several_passes = facts.last_phase + int(writes_elements) > 1;
}

}  // namespace npukit::codegen

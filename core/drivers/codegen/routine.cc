#include "core/drivers/codegen/routine.h"

#include <algorithm>
#include <bit>

namespace npukit::codegen {
namespace {

constexpr int kMostPoints = 16;
constexpr int kMostCostOfThread = 2048;  // In additions.
constexpr int kRegistersForLoads = 96;
constexpr int kRegistersForTotals = 16;

int PowerOfTwoUpTo(int number, int most) { return int(std::bit_floor(unsigned(std::clamp(number, 1, most)))); }

}  // namespace

Routine::Routine(const npukit_program& program)
    : origins(vm::RenumberSlots(program, builder_)), facts(builder_.program()) {
  int cost = 1;
  int loaded_words = 1;
  int total_words = 0;
  bool writes_elements = false;
  for (const vm::Instruction& instruction : code()) {
    if (vm::IsAccess(instruction.opcode)) {
      accesses.push_back(instruction);
    }
    const int words = vm::SizeOf(instruction.dtype) == 8 ? 2 : 1;
    total_words += instruction.opcode == NPUKIT_OP_REDUCE || instruction.opcode == NPUKIT_OP_SCAN ? words : 0;
    if (instruction.scope != finest_scope()) {
      continue;
    }
    cost += vm::CostOf(instruction) * words;
    loaded_words += instruction.opcode == NPUKIT_OP_LOAD ? words : 0;
    writes_elements |= facts.uses_elements && vm::IsWrite(instruction.opcode);
  }
  const int affordable = std::min(kMostCostOfThread / cost, kRegistersForLoads / loaded_words);
  most_points = PowerOfTwoUpTo(affordable, kMostPoints);
  most_rows = PowerOfTwoUpTo(kRegistersForTotals / std::max(total_words, 1), most_points);
  has_several_passes = facts.last_phase + int(writes_elements) > 1;
}

}  // namespace npukit::codegen

#include "core/drivers/codegen/routine.h"

#include <algorithm>
#include <bit>

#include "core/vm/common_subexpressions.h"
#include "core/vm/dead_code.h"

namespace npukit::codegen {
namespace {

constexpr int kMostPoints = 16;
constexpr int kMostCostOfThread = 2048;  // In additions.
constexpr int kRegistersForPoints = 96;
constexpr int kRegistersForTotals = 32;

int PowerOfTwoUpTo(int number, int most) { return int(std::bit_floor(unsigned(std::clamp(number, 1, most)))); }

vm::SlotOrigins Tidy(const npukit_program& program, vm::Builder& out) {
  vm::Builder unique(vm::Builder::kLargestCapacity);
  vm::EliminateCommonSubexpressions(program, unique);
  vm::Builder live(vm::Builder::kLargestCapacity);
  vm::EliminateDeadCode(unique.program(), live);
  return vm::RenumberSlots(live.program(), out);
}

// That a thread keeps for each of its rows: see folds.cc.
int RunningValues(const vm::Instruction& instruction) {
  if (instruction.opcode == NPUKIT_OP_WELFORD) {
    return 3;
  }
  const bool has_two = instruction.opcode == NPUKIT_OP_ARG_REDUCE || vm::IsFloat(instruction.dtype);
  return IsFold(instruction) ? 1 + int(has_two) : 0;
}

}  // namespace

Routine::Routine(const npukit_program& program) : origins(Tidy(program, builder_)), facts(builder_.program()) {
  int cost = 1;
  int point_words = 1;  // For its loads, and its terms of folds.
  int total_words = 0;
  bool writes_elements = false;
  for (const vm::Instruction& instruction : code()) {
    if (vm::IsAccess(instruction.opcode)) {
      accesses.push_back(instruction);
    }
    const int words = vm::SizeOf(instruction.dtype) == 8 ? 2 : 1;
    total_words += RunningValues(instruction) * words;
    point_words += IsFold(instruction) ? words : 0;
    if (instruction.scope != finest_scope()) {
      continue;
    }
    cost += vm::CostOf(instruction) * words;
    point_words += instruction.opcode == NPUKIT_OP_LOAD ? words : 0;
    writes_elements |= facts.uses_elements && vm::IsWrite(instruction.opcode);
  }
  const int affordable = std::min(kMostCostOfThread / cost, kRegistersForPoints / point_words);
  most_points = PowerOfTwoUpTo(affordable, kMostPoints);
  most_rows = PowerOfTwoUpTo(kRegistersForTotals / std::max(total_words, 1), most_points);
  is_long = most_points < kMostPoints;
  has_several_passes = facts.last_phase + int(writes_elements) > 1;
}

}  // namespace npukit::codegen

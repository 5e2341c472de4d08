#pragma once

#include <vector>

#include "core/vm/facts.h"
#include "core/vm/slots.h"

namespace npukit::codegen {

inline bool IsFold(const vm::Instruction& i) { return vm::IsReduction(i.opcode) || i.opcode == NPUKIT_OP_SCAN; }

// What one kernel computes: a whole program, or one stage of a split one.
// It drops dead code and repeats.
class Routine {
 public:
  explicit Routine(const npukit_program& program);

  npukit_program program() const { return builder_.program(); }
  std::span<const vm::Instruction> code() const { return vm::Instructions(program()); }
  // That of the instructions which run most often.
  npukit_scope finest_scope() const { return facts.uses_elements ? NPUKIT_ELEMENT : NPUKIT_ROW; }

 private:
  vm::Builder builder_{vm::Builder::kLargestCapacity};

 public:
  const vm::SlotOrigins origins;  // Its buffers, maps and scalars are numbered anew, without gaps.
  const vm::ProgramFacts facts;
  std::vector<vm::Instruction> accesses;
  int most_points = 1;   // That a thread may work on at once, for the sake of registers and of compile time.
  int most_rows = 1;     // Likewise, if it keeps the totals of several rows.
  bool is_long = false;  // It cannot afford a whole tile.
  bool has_several_passes = false;
};

}  // namespace npukit::codegen

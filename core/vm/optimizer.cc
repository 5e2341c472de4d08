#include "core/vm/optimizer.h"

#include "core/vm/common_subexpressions.h"
#include "core/vm/contraction.h"
#include "core/vm/dead_code.h"

namespace npukit::vm {

SlotOrigins Optimize(const npukit_program& program, Builder& out) {
  // Contraction counts uses, so it has to come after equal products have become one.
  Builder distinct(program.instruction_count);
  EliminateCommonSubexpressions(program, distinct);
  Builder contracted(program.instruction_count);
  ContractMultiplyAdds(distinct.program(), contracted);
  Builder live(program.instruction_count);
  EliminateDeadCode(contracted.program(), live);
  return RenumberSlots(live.program(), out);
}

}  // namespace npukit::vm

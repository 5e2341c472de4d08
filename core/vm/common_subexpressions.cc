#include "core/vm/common_subexpressions.h"

#include <bit>

#include "core/vm/rewriter.h"

namespace npukit::vm {

void ValueNumbering::Update(const npukit_program& program) {
  for (Instruction instruction : Instructions(program).subspan(first_.size())) {
    const auto id = uint16_t(first_.size());
    if (IsWrite(instruction.opcode)) {
      first_.push_back(id);
      continue;
    }
    for (uint16_t& arg : instruction.args) {
      if (arg != NPUKIT_NO_VALUE) {
        arg = first_[arg];
      }
    }
    // As bytes, a NaN equals itself, and the two zeros differ.
    const auto entry = known_.try_emplace(std::bit_cast<Bytes>(instruction), id).first;
    first_.push_back(entry->second);
  }
}

void EliminateCommonSubexpressions(const npukit_program& program, Builder& out) {
  ValueNumbering numbering;
  numbering.Update(program);
  Rewriter rewriter(out);
  for (int id = 0; id < int(program.instruction_count); ++id) {
    const int first = numbering.FirstOf(id);
    if (first == id) {
      rewriter.Keep(program.instructions[id]);
    } else {
      rewriter.Replace(rewriter.ValueOf(first));
    }
  }
}

}  // namespace npukit::vm

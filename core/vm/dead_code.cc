#include "core/vm/dead_code.h"

#include "core/vm/rewriter.h"

namespace npukit::vm {

std::vector<bool> FindLive(std::span<const Instruction> code) {
  std::vector<bool> live(code.size());
  for (int id = int(code.size()) - 1; id >= 0; --id) {
    if (!live[id] && !HasEffect(code[id].opcode)) {
      continue;
    }
    live[id] = true;
    for (const uint16_t arg : code[id].args) {
      if (arg != NPUKIT_NO_VALUE) {
        live[arg] = true;
      }
    }
  }
  return live;
}

void EliminateDeadCode(const npukit_program& program, Builder& out) {
  const std::span<const Instruction> code = Instructions(program);
  const std::vector<bool> live = FindLive(code);
  Rewriter rewriter(out);
  for (size_t id = 0; id < code.size(); ++id) {
    if (live[id]) {
      rewriter.Keep(code[id]);
    } else {
      rewriter.Drop();
    }
  }
}

}  // namespace npukit::vm

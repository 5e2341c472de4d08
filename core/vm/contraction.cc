#include "core/vm/contraction.h"

#include "core/vm/dead_code.h"
#include "core/vm/rewriter.h"

namespace npukit::vm {
namespace {

// How many arguments of live instructions name each value.
std::vector<int> CountUses(std::span<const Instruction> code) {
  const std::vector<bool> live = FindLive(code);
  std::vector<int> uses(code.size());
  for (size_t id = 0; id < code.size(); ++id) {
    for (const uint16_t arg : code[id].args) {
      if (live[id] && arg != NPUKIT_NO_VALUE) {
        ++uses[arg];
      }
    }
  }
  return uses;
}

Instruction Contracted(const Instruction& sum, std::span<const Instruction> code, const std::vector<int>& uses) {
  if (sum.opcode != NPUKIT_OP_ADD || !IsFloat(sum.dtype)) {
    return sum;
  }
  for (const int side : {1, 0}) {
    const Instruction& product = code[sum.args[side]];
    // A product of a coarser scope runs less often than the FMA would.
    if (product.opcode == NPUKIT_OP_MUL && uses[sum.args[side]] == 1 && product.scope == sum.scope) {
      Instruction fused = sum;
      fused.opcode = NPUKIT_OP_FMA;
      fused.args[0] = product.args[0];
      fused.args[1] = product.args[1];
      fused.args[2] = sum.args[1 - side];
      return fused;
    }
  }
  return sum;
}

}  // namespace

void ContractMultiplyAdds(const npukit_program& program, Builder& out) {
  const std::span<const Instruction> code = Instructions(program);
  const std::vector<int> uses = CountUses(code);
  Rewriter rewriter(out);
  for (const Instruction& instruction : code) {
    rewriter.Keep(Contracted(instruction, code, uses));
  }
}

}  // namespace npukit::vm

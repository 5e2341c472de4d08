#include "core/vm/lowering.h"

namespace npukit::vm {
namespace {

Value ArgReduce(Builder& b, npukit_combine combine, Value x, Value index) {
  Value wins = x == b.Reduce(combine, x);
  if (IsFloat(x.type())) wins = wins | (x != x);
  return b.Reduce(NPUKIT_LEAST, where(wins, index, b.Constant(index.type(), Identity(NPUKIT_LEAST, index.type()))));
}

Value Welford(Builder& b, Value x) {
  const Value total = b.Reduce(NPUKIT_SUM, x);
  const Value deviation = x - total / b.Reduce(NPUKIT_SUM, b.Cast(1, x.type()));
  return b.Reduce(NPUKIT_SUM, deviation * deviation);
}

}  // namespace

std::vector<bool> FindLive(std::span<const Instruction> code) {
  std::vector<bool> live(code.size());
  for (int id = int(code.size()) - 1; id >= 0; --id) {
    live[id] = live[id] || HasEffect(code[id].opcode);
    for (int i = 0; live[id] && i < 3; ++i) {
      if (HasArg(code[id], i)) live[code[id].args[i]] = true;
    }
  }
  return live;
}

void ExpandCompoundReductions(const npukit_program& program, Builder& out) {
  std::vector<Value> values;
  for (Instruction instruction : Instructions(program)) {
    const auto arg = [&](int i) { return values[instruction.args[i]]; };
    if (instruction.opcode == NPUKIT_OP_ARG_REDUCE) {
      values.push_back(ArgReduce(out, npukit_combine(instruction.mode), arg(0), arg(1)));
    } else if (instruction.opcode == NPUKIT_OP_WELFORD) {
      values.push_back(Welford(out, arg(0)));
    } else {
      for (int i = 0; i < 3; ++i) {
        if (HasArg(instruction, i)) instruction.args[i] = arg(i).id;
      }
      values.push_back(out.Append(instruction));
    }
  }
}

}  // namespace npukit::vm

#include "core/vm/lowering.h"

#include "core/vm/rewriter.h"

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

void ExpandCompoundReductions(const npukit_program& program, Builder& out) {
  Rewriter rewriter(out);
  for (const Instruction& instruction : Instructions(program)) {
    const auto arg = [&](int i) { return rewriter.ValueOf(instruction.args[i]); };
    if (instruction.opcode == NPUKIT_OP_ARG_REDUCE) {
      rewriter.Replace(ArgReduce(out, npukit_combine(instruction.mode), arg(0), arg(1)));
    } else if (instruction.opcode == NPUKIT_OP_WELFORD) {
      rewriter.Replace(Welford(out, arg(0)));
    } else {
      rewriter.Keep(instruction);
    }
  }
}

}  // namespace npukit::vm

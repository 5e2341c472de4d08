#include "core/drivers/codegen/loops.h"

#include <algorithm>
#include <bit>

namespace npukit::codegen {
namespace {

using Ids = std::vector<int>;
using Kind = Node::Kind;
using Nodes = std::vector<Node>;
using vm::Instruction;

// In one exchange through shared memory, each lane reads the totals of up to 2^this lanes.
constexpr int kMostSharedBits = 4;

bool IsPlainLoad(const Instruction& instruction) {
  return instruction.opcode == NPUKIT_OP_LOAD && !vm::IsGuarded(instruction);
}

class LoopBuilder {
 public:
  LoopBuilder(const Routine& routine, const Variant& variant, const Target& target)
      : routine_(routine), variant_(variant), target_(target), code_(routine.code()) {}

  Nodes Build() {
    Compute(Select([](const Instruction& i) { return i.scope == NPUKIT_UNIFORM; }), nodes_);
    ComputeRows(0);
    if (variant_.holds_row) {
      // All loads begin before the first barrier.
      nodes_.push_back({Kind::kLocate, Select([](const Instruction& i) { return i.scope == NPUKIT_ELEMENT; })});
      Compute(Select([](const Instruction& i) { return i.scope == NPUKIT_ELEMENT && IsPlainLoad(i); }), nodes_);
    }
    for (int phase = 1; phase <= routine_.facts.last_phase; ++phase) {
      Pass(Select([&](const Instruction& i) { return vm::IsReduction(i.opcode) && PassOf(i) == phase; }));
      for (int id = 0; id < std::ssize(code_); ++id) {
        if (vm::IsReduction(code_[id].opcode) && code_[id].phase == phase) {
          nodes_.push_back({Kind::kJoin, {id}, Exchanges()});
        }
      }
      ComputeRows(phase);
    }
    AddEffects();
    return std::move(nodes_);
  }

 private:
  // Of those that no pass has run yet.
  template <class Test>
  Ids Select(const Test& test) const {
    Ids ids;
    for (int id = 0; id < std::ssize(code_); ++id) {
      if (!has_run_[id] && test(code_[id])) {
        ids.push_back(id);
      }
    }
    return ids;
  }

  // Only for a long row, where a pass costs more than the second exp.
  std::optional<ShiftedExponent> ExponentOf(const Instruction& sum) const {
    if (variant_.holds_row || variant_.points() == 1 || sum.opcode != NPUKIT_OP_REDUCE || sum.mode != NPUKIT_SUM) {
      return std::nullopt;
    }
    const Instruction& term = code_[sum.args[0]];
    if (term.opcode != NPUKIT_OP_EXP || code_[term.args[0]].opcode != NPUKIT_OP_SUB) {
      return std::nullopt;
    }
    const ShiftedExponent exponent = {code_[term.args[0]].args[0], code_[term.args[0]].args[1]};
    const Instruction& shift = code_[exponent.shift];
    return shift.scope == NPUKIT_ROW && code_[exponent.x].phase < shift.phase ? std::optional(exponent) : std::nullopt;
  }

  int PassOf(const Instruction& reduction) const { return reduction.phase - int(ExponentOf(reduction).has_value()); }

  // Loads see memory from before the launch, so every lane's come before any write to their place.
  void AddEffects() {
    const Ids effects =
        Select([](const Instruction& i) { return i.scope == NPUKIT_ELEMENT && vm::HasEffect(i.opcode); });
    if (!effects.empty()) {
      nodes_.push_back({Kind::kBarrier});
    }
    Pass(effects);
    const Node writes = {Kind::kWrite, Select([](const Instruction& i) { return vm::IsWrite(i.opcode); })};
    if (!variant_.has_elements()) {
      nodes_.push_back(writes);
    } else if (!writes.ids.empty()) {
      nodes_.push_back({Kind::kBarrier});
      nodes_.push_back({Kind::kFirstLane, {}, {writes}});
    }
  }

  void ComputeRows(int phase) {
    const auto belongs = [&](const Instruction& i) {
      return i.scope == NPUKIT_ROW && i.phase == phase && !vm::IsWrite(i.opcode);
    };
    Compute(Select(belongs), nodes_);
  }

  // The plain loads come first, so that they are all under way at once, and the writes last.
  void Compute(Ids ids, Nodes& nodes) {
    const auto turn = [&](int id) { return IsPlainLoad(code_[id]) ? 0 : 1 + int(vm::IsWrite(code_[id].opcode)); };
    std::ranges::stable_sort(ids, {}, turn);
    const size_t first = nodes.size();
    for (const int id : ids) {
      has_run_[id] = true;
      const int op = code_[id].opcode;
      const Kind kind = vm::IsWrite(op) ? Kind::kWrite : Kind::kCompute;
      if (IsFold(code_[id])) {
        nodes.push_back({Kind::kAdd, {id}, op == NPUKIT_OP_SCAN ? Exchanges() : Nodes()});
      } else if (nodes.size() > first && nodes.back().kind == kind) {
        nodes.back().ids.push_back(id);
      } else {
        nodes.push_back({kind, {id}});
      }
    }
  }

  // The goals, and the values of elements that they need and that are not at hand.
  Ids Needed(const Ids& goals) const {
    std::vector<bool> is_needed(code_.size());
    for (const int id : goals) {
      is_needed[id] = true;
    }
    Ids ids;
    for (int id = goals.back(); id >= 0; --id) {
      if (!is_needed[id]) {
        continue;
      }
      ids.push_back(id);
      const std::optional<ShiftedExponent> exponent = ExponentOf(code_[id]);
      for (const int arg : exponent ? Ids{exponent->x} : Ids(code_[id].args, code_[id].args + 3)) {
        if (arg != NPUKIT_NO_VALUE && code_[arg].scope == NPUKIT_ELEMENT && !(variant_.holds_row && has_run_[arg])) {
          is_needed[arg] = true;
        }
      }
    }
    std::ranges::reverse(ids);
    return ids;
  }

  void Pass(const Ids& goals) {
    if (goals.empty()) {
      return;
    }
    const Ids ids = Needed(goals);
    for (const int id : ids) {
      if (IsFold(code_[id])) {
        nodes_.push_back({.kind = Kind::kBegin, .ids = {id}, .exponent = ExponentOf(code_[id])});
      }
    }
    if (variant_.holds_row) {
      Compute(ids, nodes_);
      return;
    }
    Node loop = {Kind::kLoop, {}, {{Kind::kLocate, ids}}};
    Compute(ids, loop.body);
    nodes_.push_back(std::move(loop));
  }

  Nodes Exchanges() const {
    Nodes exchanges;
    if (!variant_.has_lanes) {
      return exchanges;
    }
    const int shuffle_bits = target_.dialect->shuffle_bits;
    const int thread_bits = std::countr_zero(unsigned(target_.group_size));
    if (shuffle_bits > 0) {
      exchanges.push_back({.kind = Kind::kShuffle, .low_bit = 0, .high_bit = shuffle_bits});
    }
    for (int bit = shuffle_bits; bit < thread_bits; bit += kMostSharedBits) {
      exchanges.push_back({.kind = Kind::kShare, .low_bit = bit, .high_bit = bit + kMostSharedBits});
    }
    return exchanges;
  }

  const Routine& routine_;
  const Variant& variant_;
  const Target& target_;
  const std::span<const Instruction> code_;
  std::vector<bool> has_run_ = std::vector<bool>(code_.size());
  Nodes nodes_;
};

}  // namespace

Nodes BuildLoops(const Routine& routine, const Variant& variant, const Target& target) {
  return LoopBuilder(routine, variant, target).Build();
}

}  // namespace npukit::codegen

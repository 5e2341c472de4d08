#include "core/conformance/shrinking.h"

#include <map>

namespace npukit::conformance {
namespace {

using Pointer = std::unique_ptr<Trial>;

std::span<const vm::Instruction> CodeOf(const Trial& trial) { return vm::Instructions(trial.code.program()); }

// A new buffer with a place for each value of the instruction.
vm::Access RoomFor(Trial& trial, const vm::Instruction& instruction) {
  Numbers strides(trial.sizes.size());
  int64_t count = 1;
  for (int d = int(instruction.scope == NPUKIT_ELEMENT ? strides.size() : trial.parallel_rank) - 1; d >= 0; --d)
    count = (strides[d] = count) * std::max<int64_t>(trial.sizes[d], 1);
  return trial.AddBuffer(vm::ValueType(instruction.dtype), count, strides);
}

// With `known`, the instruction `cut` becomes a load of those values.
Pointer Rebuilt(const Trial& trial, const std::vector<int>& kept, int cut = -1,
                const std::vector<std::byte>& known = {}) {
  auto copy = std::make_unique<Trial>(trial.sizes);
  copy->parallel_rank = trial.parallel_rank, copy->maps = trial.maps, copy->memory = trial.memory;
  copy->dtypes = trial.dtypes, copy->buffers = trial.buffers, copy->scalars = trial.scalars;
  std::map<int, uint16_t> ids;
  const std::function<uint16_t(int)> take = [&](int id) {
    if (ids.contains(id)) return ids[id];
    vm::Instruction instruction = CodeOf(trial)[id];
    if (id == cut) {
      const vm::Access access = RoomFor(*copy, instruction);
      copy->memory.back() = known;
      return ids[id] = copy->code.Load(access).id;
    }
    for (uint16_t& arg : instruction.args) arg = arg == NPUKIT_NO_VALUE ? arg : take(arg);
    return ids[id] = copy->code.Append(instruction).id;
  };
  for (const int id : kept) take(id);
  return copy;
}

// Stores one value in its last buffer, and does nothing else.
Pointer Showing(const Trial& trial, int id) {
  Pointer copy = Rebuilt(trial, {id});
  const Value value = {&copy->code, uint16_t(CodeOf(*copy).size() - 1)};
  copy->code.Store(RoomFor(*copy, CodeOf(trial)[id]), value);
  return copy;
}

Pointer Half(const Trial& trial, size_t d, bool second) {
  Pointer copy = Rebuilt(trial, EffectsOf(trial));
  const int64_t first = trial.sizes[d] / 2;
  copy->sizes[d] = second ? trial.sizes[d] - first : first;
  for (size_t map = 0; second && map < copy->maps.size(); map += trial.sizes.size() + 1)
    copy->maps[map] += first * copy->maps[map + 1 + d];
  return copy;
}

bool HasRoom(const Trial& trial) {
  return trial.memory.size() < NPUKIT_MAX_BUFFERS && trial.maps.size() < NPUKIT_MAX_MAPS * (trial.sizes.size() + 1);
}

}  // namespace

std::vector<int> EffectsOf(const Trial& trial) {
  std::vector<int> effects;
  for (int id = 0; id < std::ssize(CodeOf(trial)); ++id) {
    if (vm::HasEffect(CodeOf(trial)[id].opcode)) effects.push_back(id);
  }
  return effects;
}

Pointer Keeping(const Trial& trial, const std::vector<int>& kept) { return Rebuilt(trial, kept); }

Pointer Shrink(const Trial& trial, const std::function<bool(const Trial&)>& fails) {
  Pointer best = Rebuilt(trial, EffectsOf(trial));
  const auto adopt = [&](Pointer smaller) { return fails(*smaller) && (best = std::move(smaller), true); };
  const auto keep_one_effect = [&] {
    for (const int effect : EffectsOf(*best)) {
      if (adopt(Keeping(*best, {effect}))) return;
    }
  };
  keep_one_effect();
  // The first value that is wrong. Which zero the least or the greatest is, is open, so those cannot be shown.
  for (int id = 0; HasRoom(*best) && id + 2 < std::ssize(CodeOf(*best)); ++id) {
    const vm::Instruction& instruction = CodeOf(*best)[id];
    const int op = instruction.opcode;
    const bool is_open =
        vm::IsFloat(instruction.dtype) && (vm::Combines(op) || op == NPUKIT_OP_MIN || op == NPUKIT_OP_MAX);
    if (vm::DefinesValue(op) && !is_open && adopt(Showing(*best, id))) break;
  }
  // What leads up to it comes from memory instead.
  for (int id = int(CodeOf(*best).size()) - 2; id >= 0 && HasRoom(*best);
       id = std::min<int>(id, CodeOf(*best).size()) - 1) {
    const vm::Instruction& instruction = CodeOf(*best)[id];
    if (vm::HasEffect(instruction.opcode) || vm::kOpcodes[instruction.opcode].arity == 0) continue;
    adopt(Rebuilt(*best, EffectsOf(*best), id, Showing(*best, id)->Reference().first.back()));
  }
  keep_one_effect();
  for (size_t d = 0; d < best->sizes.size(); ++d) {
    while (best->sizes[d] > 1 && (adopt(Half(*best, d, false)) || adopt(Half(*best, d, true)))) continue;
  }
  return best;
}

}  // namespace npukit::conformance

#include "core/vm/slots.h"

#include <algorithm>

namespace npukit::vm {
namespace {

uint16_t Renumbered(int old_number, std::vector<int>& origins) {
  const auto position = size_t(std::ranges::find(origins, old_number) - origins.begin());
  if (position == origins.size()) {
    origins.push_back(old_number);
  }
  return uint16_t(position);
}

}  // namespace

SlotOrigins RenumberSlots(const npukit_program& program, Builder& out) {
  SlotOrigins origins;
  for (Instruction instruction : Instructions(program)) {
    if (IsAccess(instruction.opcode)) {
      instruction.slot = Renumbered(instruction.slot, origins.buffers);
    }
    if (UsesMap(instruction.opcode)) {
      instruction.map = Renumbered(instruction.map, origins.maps);
    }
    if (instruction.opcode == NPUKIT_OP_SCALAR) {
      instruction.slot = Renumbered(instruction.slot, origins.scalars);
    }
    out.Append(instruction);
  }
  return origins;
}

}  // namespace npukit::vm

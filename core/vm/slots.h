// Closes the gaps that dead code leaves among a program's buffers, maps and scalars.
#pragma once

#include <vector>

#include "core/vm/builder.h"

namespace npukit::vm {

// For each buffer, map and scalar of a renumbered program, the number that it had before.
struct SlotOrigins {
  std::vector<int> buffers;
  std::vector<int> maps;
  std::vector<int> scalars;
};

// Writes `program` into an empty `out`, with its buffers, maps and scalars numbered in the order of their first uses.
SlotOrigins RenumberSlots(const npukit_program& program, Builder& out);

}  // namespace npukit::vm

// Dead code elimination.
#pragma once

#include <vector>

#include "core/vm/builder.h"

namespace npukit::vm {

// Which instructions have an effect, or lead to one.
std::vector<bool> FindLive(std::span<const Instruction> code);

// Writes the live instructions of `program` into an empty `out`.
void EliminateDeadCode(const npukit_program& program, Builder& out);

}  // namespace npukit::vm

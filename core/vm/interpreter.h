#pragma once

#include <cstddef>

#include "core/vm/program.h"

namespace npukit::vm {

// The specification of programs: slow, and meant to be obvious. Both arguments have passed `Verify`. `memory[i]` is
// the host address of the first byte of buffer i. Returns the first fault.
npukit_fault Interpret(const npukit_program& program, const npukit_launch& launch, std::byte* const* memory);

}  // namespace npukit::vm

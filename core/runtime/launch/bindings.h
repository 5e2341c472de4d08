// Programs that the driver has planned for one layout.
#pragma once

#include "core/runtime/memory/caching_allocator.h"

namespace npukit::runtime {

// Gives a ProgramLaunch its binding and its workspace, unless it has them or the driver has no bindings. It is valid
// while the result lives, and until this thread binds another.
[[nodiscard]] OwnedBlock Bind(Stream& stream, Command& command);

}  // namespace npukit::runtime

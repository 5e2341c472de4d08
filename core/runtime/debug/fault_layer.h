// Failures on demand, for our own tests. _NPUKIT_FAULTS=1 puts this layer in.
#pragma once

#include "core/runtime/device/error.h"

namespace npukit::runtime {

npukit_driver WithFaults(const npukit_driver& below);

// Makes the call of this kind fail that comes after `skipped` others. "block" is a tensor's memory, and "segment" the
// driver's. A "launch" or a "copy" fails at once, and a "queued launch" as a fault. "device" loses every device at a
// launch or a copy. Any other kind makes nothing fail. Returns whether the last one that was asked for has happened.
NPUKIT_API bool InjectFault(const std::string& kind, int64_t skipped);

}  // namespace npukit::runtime

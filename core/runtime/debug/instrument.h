#pragma once

#include "core/runtime/device/process.h"

namespace npukit::runtime {

// The Instrumenter for every tool of this folder that a variable turns on.
NPUKIT_API npukit_driver Instrument(const npukit_driver& driver, const Settings& settings);

}  // namespace npukit::runtime

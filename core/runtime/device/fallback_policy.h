// What NPUKIT_FALLBACK says about work that runs on the CPU.
#pragma once

#include "core/runtime/device/names.h"

namespace npukit::runtime {

enum class FallbackPolicy { kWarn, kError, kAllow };

// Reads the variable at each call, so that a test can change it.
NPUKIT_API FallbackPolicy CurrentFallbackPolicy();

// Counts a fallback that is about to run, and warns or throws as the policy says. `reason` follows "because".
NPUKIT_API void CountFallback(Name& name, const std::string& reason);

}  // namespace npukit::runtime

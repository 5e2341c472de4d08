// Names of ops and kernels, and how often each was launched, was split or fell back.
#pragma once

#include <atomic>
#include <map>
#include <string_view>

#include "core/runtime/error.h"

namespace npukit::runtime {

struct Name {
  std::string text;
  uint64_t id;  // Launches carry it, so that a fault found later can name its op.
  std::atomic<uint64_t> launches{0}, splits{0}, fallbacks{0};
  std::atomic<bool> warned{false};
};

// The one Name with this text. It lives as long as the process.
NPUKIT_API Name& Intern(std::string_view text);
std::string TextOf(uint64_t id);

NPUKIT_API std::map<std::string, uint64_t> Counts(std::atomic<uint64_t> Name::* counter);
NPUKIT_API void ResetCounts();

enum class FallbackPolicy { kWarn, kError, kAllow };

// Reads NPUKIT_FALLBACK at each call, so that a test can change it.
NPUKIT_API FallbackPolicy CurrentFallbackPolicy();

// Counts a fallback that is about to run, and warns or throws as the policy says. `reason` follows "because".
NPUKIT_API void CountFallback(Name& name, const std::string& reason);

}  // namespace npukit::runtime

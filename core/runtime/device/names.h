// Names of ops and kernels, and how often each was launched, was split or fell back.
#pragma once

#include <atomic>
#include <cstdint>
#include <map>
#include <string>
#include <string_view>

#include "core/runtime/device/export.h"

namespace npukit::runtime {

struct Name {
  std::string text;
  uint64_t id;  // Launches carry it, so that a fault found later can name its op.
  std::atomic<uint64_t> launches{0};
  std::atomic<uint64_t> splits{0};
  std::atomic<uint64_t> fallbacks{0};
  std::atomic<bool> has_warned{false};
};

// The one Name with this text. It lives as long as the process.
NPUKIT_API Name& Intern(std::string_view text);
std::string TextOf(uint64_t id);

NPUKIT_API std::map<std::string, uint64_t> Counts(std::atomic<uint64_t> Name::* counter);
NPUKIT_API void ResetCounts();

}  // namespace npukit::runtime

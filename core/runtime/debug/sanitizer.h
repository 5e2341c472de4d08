// The race detector. Each stream, each event and the host have a vector clock, which says how much of every stream's
// work is known to come before. An access races with an earlier one that its stream's clock does not cover.
#pragma once

#include <span>

#include "core/runtime/device/error.h"

namespace npukit::runtime {

void EnableSanitizer(bool is_enabled);

// Throws if a copy that the host has not waited for conflicts with this access of the host's to pinned memory.
NPUKIT_API void CheckHostAccess(const std::string& op, std::span<const std::byte> bytes, bool writes);

}  // namespace npukit::runtime

// Which bytes a command reads and writes.
#pragma once

#include <vector>

#include "core/runtime/device/command.h"

namespace npukit::runtime {

// A null allocation stands for pinned memory, whose offsets are addresses.
struct TouchedRange {
  const npukit_allocation* allocation;
  uint64_t begin;
  uint64_t end;
  bool is_written;
};

TouchedRange HostRange(const void* address, uint64_t size, bool is_written);

// None is empty.
std::vector<TouchedRange> RangesOf(const Command& command);

}  // namespace npukit::runtime

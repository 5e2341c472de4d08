// What the allocators did, and who asked, in the terms of torch.cuda's snapshots.
#pragma once

#include <cstdint>
#include <deque>
#include <map>
#include <set>

#include "core/runtime/device/language.h"

namespace npukit::runtime {

struct MemoryHistory {
  struct Options {
    bool traces = false;  // Or else only the stacks of the blocks in use are kept.
    bool stacks_of_allocations = false;
    bool stacks_of_frees = false;
    size_t most_entries = 0;  // For each device. The oldest go.
    std::set<std::string> skipped_actions;
  };

  struct Entry {
    const char* action;
    uintptr_t address;  // For "oom", the bytes that were free.
    uint64_t size;
    int stream;
    int64_t microseconds;
    CallStack stack;
  };

  std::map<int, std::deque<Entry>> traces;  // By device.
  std::map<uintptr_t, CallStack> owners;
};

// Null stops it. The traces stay, unless `clear` is set.
NPUKIT_API void RecordMemoryHistory(const MemoryHistory::Options* options, bool clear);
NPUKIT_API MemoryHistory CurrentMemoryHistory();

}  // namespace npukit::runtime

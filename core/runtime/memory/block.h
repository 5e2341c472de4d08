// The pieces that device memory is divided into.
#pragma once

#include <set>

#include "core/runtime/memory/memory_stats.h"
#include "core/runtime/memory/users.h"

namespace npukit::runtime {

struct Block;

// A place in device memory.
struct Location {
  npukit_buffer Buffer(uint64_t size, uint32_t access) const { return {allocation, offset, size, access, 0}; }

  Device* device;
  npukit_allocation* allocation;
  uint64_t offset;
};

// One allocation of the driver's, which a single stream reuses.
struct Segment {
  // One that is shared with other processes is a single block, and is never reused.
  bool is_shared() const { return descriptor >= 0; }

  // One that other software owns is a single block too, and is in no statistic.
  bool is_imported() const { return bool(owner); }

  Device& device;
  Stream& stream;
  npukit_allocation* allocation;
  // Unless the device is host-addressable, these are reserved pages that nobody can read or write.
  std::byte* address;
  uint64_t size;
  MemoryStats::Pool pool;
  Block* first = nullptr;
  int descriptor = -1;
  uint64_t graph_pool = 0;           // If only the captures that name this pool allocate from it.
  int graphs = 0;                    // How many have commands that use it.
  std::set<Stream*> used_on = {};    // By graphs that are gone.
  uint64_t last_use = 0;             // The serial number of the last block that was allocated from it.
  std::shared_ptr<void> owner = {};  // Keeps imported memory alive.
};

// Part of a segment.
struct Block {
  enum State { kFree, kAllocated, kAwaitingUsers, kRecent, kRetired };

  std::byte* address() const { return segment->address + offset; }
  Location location() const { return {&segment->device, segment->allocation, offset}; }

  Segment* segment;
  uint64_t offset;
  uint64_t size;
  uint64_t requested = 0;
  uint64_t serial = 0;  // How many allocations the device had had, this one included.
  State state = kFree;
  Block* before = nullptr;
  Block* after = nullptr;
  Users users{};
};

// A copy, for a snapshot.
struct SegmentView {
  struct Part {
    uintptr_t address;
    uint64_t size;
    uint64_t requested;
    Block::State state;
  };

  uint64_t size;
  int stream;
  bool is_small;
  uint64_t graph_pool;
  std::vector<Part> blocks;
};

}  // namespace npukit::runtime

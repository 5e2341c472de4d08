#pragma once

#include <map>
#include <mutex>

#include "core/runtime/memory_stats.h"
#include "core/runtime/stream.h"

namespace npukit::runtime {

struct PinnedStats {
  Stat active, active_bytes, allocations, allocated_bytes;
};

// Host memory for asynchronous copies, cached in sizes that are powers of two.
class NPUKIT_API PinnedAllocator {
 public:
  explicit PinnedAllocator(const npukit_driver& driver) : driver_(driver) {}

  void* Allocate(uint64_t size);
  static void Free(void* address) noexcept;
  bool Contains(const void* address);
  // If the address is pinned, keeps its block from being reused before the stream is done with it.
  bool RecordStream(const void* address, Stream& stream);
  // Keeps the block of a pinned address from being reused, even once it is freed.
  std::shared_ptr<void> Hold(const void* address);

  void EmptyCache();
  PinnedStats stats();
  void ResetStats(void (Stat::*reset)());

 private:
  struct Block {
    std::byte* address;
    uint64_t size;
    Users users{};
    int owners = 0;
  };

  Block* Find(const void* address);
  void ReleaseCached(std::unique_lock<std::mutex>& lock);

  const npukit_driver& driver_;
  std::mutex mutex_;
  std::map<const std::byte*, Block> blocks_;
  std::multimap<uint64_t, Block*> cached_;  // By size, the longest freed first. Some may still have users.
  PinnedStats stats_;
};

}  // namespace npukit::runtime

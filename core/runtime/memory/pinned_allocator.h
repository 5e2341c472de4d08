#pragma once

#include <map>
#include <mutex>

#include "core/runtime/memory/memory_stats.h"
#include "core/runtime/memory/users.h"

namespace npukit::runtime {

struct PinnedStats {
  Stat active;
  Stat active_bytes;
  Stat allocations;
  Stat allocated_bytes;
};

// Host memory for asynchronous copies, cached in sizes that are powers of two.
class NPUKIT_API PinnedAllocator {
 public:
  explicit PinnedAllocator(const npukit_driver& driver) : driver_(driver) {}

  void* Allocate(uint64_t requested);
  static void Free(void* address) noexcept;
  bool Contains(const void* address);
  // If the address is pinned, keeps its memory from being reused before the stream is done with it.
  bool RecordStream(const void* address, Stream& stream);
  // Keeps the memory of a pinned address from being reused, even once it is freed.
  std::shared_ptr<void> Hold(const void* address);

  void EmptyCache();
  PinnedStats stats();
  void ResetStats(void (Stat::*reset)());

 private:
  // One allocation of the driver's.
  struct Region {
    std::byte* address;
    uint64_t size;
    Users users{};
    int owners = 0;
  };

  Region* Find(const void* pointer);
  Region* TakeCached(uint64_t size);
  Region* Grow(uint64_t size, std::unique_lock<std::mutex>& lock);
  void ReleaseCached(std::unique_lock<std::mutex>& lock);

  const npukit_driver& driver_;
  std::mutex mutex_;
  std::map<const std::byte*, Region> regions_;
  std::multimap<uint64_t, Region*> cached_;  // By size, the longest freed first. Some may still have users.
  PinnedStats stats_;
};

// The process's one. It starts the runtime.
NPUKIT_API PinnedAllocator& Pinned();

}  // namespace npukit::runtime

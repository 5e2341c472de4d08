#pragma once

#include <array>
#include <map>
#include <memory_resource>
#include <mutex>
#include <set>

#include "core/runtime/memory_stats.h"
#include "core/runtime/stream.h"

namespace npukit::runtime {

struct Block;

// One allocation of the driver's, which a single stream reuses.
struct Segment {
  Device& device;
  Stream& stream;
  npukit_allocation* allocation;
  // Unless the device is host-addressable, these are reserved pages that nobody can read or write.
  std::byte* address;
  uint64_t size;
  MemoryStats::Pool pool;
  Block* first = nullptr;
  int descriptor = -1;      // If it is shared with other processes. Such a segment is one block, and is never reused.
  uint64_t graph_pool = 0;  // If only the captures that name this pool allocate from it.
  int graphs = 0;           // How many have steps that use it.
  std::set<Stream*> replayed_on = {};  // By graphs that are gone.
  uint64_t last_use = 0;               // The number of the last allocation from it.
};

// Part of a segment.
struct Block {
  enum State { kFree, kAllocated, kAwaitingUsers, kRecent, kRetired };

  std::byte* address() const { return segment->address + offset; }
  Location location() const { return {&segment->device, segment->allocation, offset}; }

  Segment* segment;
  uint64_t offset, size, requested = 0;
  State state = kFree;
  Block *before = nullptr, *after = nullptr;
  Users users{};
  size_t first_step = 0;  // How long the graph was that it was allocated in.
};

// A copy, for a snapshot.
struct SegmentView {
  struct Part {
    uintptr_t address;
    uint64_t size, requested;
    Block::State state;
  };

  uint64_t size;
  int stream;
  bool is_small;
  uint64_t graph_pool;
  std::vector<Part> blocks;
};

// A freed block goes straight back to its stream's pool, since later work on that stream comes after its last use.
// No wait happens with the allocator locked: a segment is retired, and goes back to the driver once its users are done.
class NPUKIT_API CachingAllocator {
 public:
  explicit CachingAllocator(Device& device) : device_(device) {}

  // `size` is not 0.
  Block* Allocate(uint64_t size, Stream& stream);
  // Memory that other processes can open: new, or else what a descriptor from one of them stands for.
  Block* AllocateShared(uint64_t size, Stream& stream, int descriptor = -1);
  static void Free(Block* block) noexcept;
  // Once freed, the block is not reused until `stream` has finished what was queued on it by then.
  void RecordStream(Block& block, Stream& stream);
  // The allocated block that holds the address, or null.
  Block* Find(const void* address);
  // Undoes RecordStream.
  void ForgetStream(Block& block, Stream& stream);
  std::vector<Stream*> UsersOf(const Block& block);
  // Counts a graph in or out. While there is one, the segment does not go back to the driver.
  void Hold(const npukit_allocation* allocation, int change);
  // A pool's memory goes back to the driver when the last graph that shares it is gone.
  void AddGraph(uint64_t pool);
  // Undoes AddGraph, and a Hold of each allocation. The graph's replays may still be queued on the streams.
  void DropGraph(uint64_t pool, const std::set<const npukit_allocation*>& held, const std::set<Stream*>& replayed_on);
  std::vector<SegmentView> Segments();

  void EmptyCache();
  MemoryStats stats();
  void ResetStats(void (Stat::*reset)());
  uint64_t FreeBytes();
  double fraction() const { return fraction_; }
  void SetFraction(double fraction);

 private:
  using Lock = std::unique_lock<std::mutex>;

  struct Key {
    int stream;
    MemoryStats::Pool pool;
    uint64_t graph_pool, size;
    const std::byte* address;
    auto operator<=>(const Key&) const = default;
  };
  static Key KeyOf(const Block& block);

  Block* TakeRecent(const Key& wanted);
  Block* Carve(const Key& wanted, Stream& stream, Lock& lock);
  Block* TakeFree(const Key& wanted);
  Block* Grow(const Key& wanted, Stream& stream, bool exactly);
  Block* AddSegment(npukit_allocation* allocation, void* address, uint64_t size, MemoryStats::Pool pool,
                    Stream& stream);
  void RemoveSegment(const Segment& segment);
  Block* HandOut(Block* block, uint64_t requested);
  void Release(Block* block);
  Block* Merge(Block* block);
  void MergeRecent();
  void Offer(Block* block);
  void Withdraw(Block* block);

  // In segment_release.cc.
  void CollectFinished();
  void AwaitUsers(Lock& lock);
  void Retire(Segment& segment);
  void RetireIfOrphaned(Segment& segment);
  std::vector<Segment*> UnusedSegments();
  void ReleaseUnused(Lock& lock);
  // Keeps reserved memory near the peak in use, before a segment of this size is added.
  void Trim(uint64_t size, Lock& lock);

  void Count(MemoryStats::Kind kind, const Segment& segment, int64_t amount) {
    stats_.stats[kind][MemoryStats::kAll].Change(amount);
    stats_.stats[kind][segment.pool].Change(amount);
  }
  uint64_t Current(MemoryStats::Kind kind) const { return stats_.stats[kind][MemoryStats::kAll].current; }
  uint64_t Limit() const;
  bool HasRoom(uint64_t size) const { return size + Current(MemoryStats::kReservedBytes) <= Limit(); }
  Error OutOfMemory(uint64_t size) const;

  Device& device_;
  std::mutex mutex_;
  std::pmr::unsynchronized_pool_resource nodes_;
  std::pmr::map<Key, Block*> free_{&nodes_};
  std::map<const std::byte*, Segment> segments_;
  std::vector<Block*> awaiting_;
  // The last few small blocks to be freed, not merged yet: the next op often wants the same size again.
  std::array<Block*, 4> recent_{};
  size_t next_recent_ = 0;
  std::map<uint64_t, int> graphs_of_pool_;
  uint64_t allocations_ = 0;
  // Since the cache was last emptied: the most bytes in use, the largest segment that Trim gave back, and the bytes of
  // segments no larger than that which were needed afterwards.
  uint64_t peak_ = 0, largest_trimmed_ = 0, regrown_ = 0;
  MemoryStats stats_;
  std::atomic<double> fraction_{1};
};

}  // namespace npukit::runtime

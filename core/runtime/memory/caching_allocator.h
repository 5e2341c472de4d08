#pragma once

#include <array>
#include <list>
#include <map>
#include <memory_resource>
#include <mutex>
#include <set>
#include <unordered_map>

#include "core/runtime/memory/block.h"

namespace npukit::runtime {

// A freed block goes straight back to its stream's pool, since later work on that stream comes after its last use.
// No wait happens with the allocator locked: a segment is retired, and goes back to the driver once its users are done.
class NPUKIT_API CachingAllocator {
 public:
  explicit CachingAllocator(Device& device) : device_(device) {}

  // `requested` is not 0.
  Block* Allocate(uint64_t requested, Stream& stream);
  // Memory that other processes can open: new, or else what a descriptor from one of them stands for.
  Block* AllocateShared(uint64_t size, Stream& stream, int received_descriptor = -1);
  // Memory of other software's, at its native address. `owner` is dropped once the block is free and its work is done.
  Block* Import(uint64_t address, uint64_t size, Stream& stream, std::shared_ptr<void> owner);
  // Drops the owners that can go. They may run any code, so the caller holds no lock.
  void CollectImports();
  static void Free(Block* block) noexcept;
  // The allocated block that holds the address, or null.
  Block* Find(const void* pointer);

  // Once freed, the block is not reused until `stream` has finished what was queued on it by then.
  void RecordStream(Block& block, Stream& stream);
  // Undoes RecordStream.
  void ForgetStream(Block& block, Stream& stream);
  std::vector<Stream*> UsersOf(const Block& block);

  // A pool's memory goes back to the driver when the last graph that shares it is gone.
  void AddGraph(uint64_t pool);
  // The stream's allocations come from a graph's pool, or with 0 from the usual one again.
  void UsePool(const Stream& stream, uint64_t pool);
  // Counts a graph in or out. While there is one, the segment does not go back to the driver.
  void Hold(const npukit_allocation* allocation, int change);
  // Undoes AddGraph, and a Hold of each allocation. The streams may still have work that uses them.
  void DropGraph(uint64_t pool, const std::set<const npukit_allocation*>& held, const std::set<Stream*>& used_on);
  // That of the block that was allocated last.
  uint64_t last_serial();
  // Until this changes, no allocation's handle has come to stand for other memory.
  uint64_t deallocations() const { return deallocations_; }

  void EmptyCache();
  std::vector<SegmentView> Segments();
  MemoryStats stats();
  void ResetStats(void (Stat::*reset)());
  uint64_t FreeBytes();
  double fraction() const { return fraction_; }
  void SetFraction(double fraction);

 private:
  using Lock = std::unique_lock<std::mutex>;

  // Free blocks are in this order, so that the first one past a request is the best fit.
  struct Key {
    bool SharesPoolWith(const Key& other) const {
      return stream == other.stream && pool == other.pool && graph_pool == other.graph_pool;
    }
    auto operator<=>(const Key&) const = default;

    int stream;
    MemoryStats::Pool pool;
    uint64_t graph_pool;
    uint64_t size;
    const std::byte* address;
  };

  // The last few small blocks to be freed are not merged yet: the next op often wants the same size again.
  static constexpr size_t kRecentBlocks = 4;

  static Key KeyOf(const Block& block);
  Key KeyOfRequest(uint64_t requested, const Stream& stream) const;

  // Each gives a block of at least the wanted size that is in no list, or null.
  Block* TakeRecent(const Key& wanted);
  Block* TakeFree(const Key& wanted);
  Block* TakeWithoutFragmenting(const Key& wanted);
  Block* TakeOrGrow(const Key& wanted, Stream& stream, Lock& lock);
  Block* TakeAtAnyCost(const Key& wanted, Stream& stream, Lock& lock);
  Block* Grow(const Key& wanted, Stream& stream, uint64_t segment_size);

  Block* AddSegment(npukit_allocation* allocation, void* address, uint64_t size, MemoryStats::Pool pool,
                    Stream& stream);
  void RemoveSegment(const Segment& segment);
  void CutTo(Block* block, uint64_t size);
  void HandOut(Block* block, uint64_t requested);
  void Release(Block* block);
  void KeepAsRecent(Block* block);
  void MergeRecent();
  void Merge(Block* block);
  void AbsorbNext(Block* block);
  void Offer(Block* block);
  void Withdraw(Block* block);

  // In imports.cc.
  void FreeImport(Block* block) noexcept;
  Block* FindImport(const std::byte* address);

  // In segment_release.cc.
  void LetGoOf(Segment& segment, const std::set<Stream*>& used_on);
  void CollectFinished();
  void AwaitUsers(Lock& lock);
  void Retire(Segment& segment);
  void RetireIfOrphaned(Segment& segment);
  std::vector<Segment*> UnusedSegments();
  void ReleaseUnused(Lock& lock);
  // Keeps reserved memory near the peak in use, before a segment of this size is added.
  void Trim(uint64_t size, Lock& lock);

  void Increase(MemoryStats::Kind kind, const Segment& segment, uint64_t amount) {
    stats_.stats[kind][MemoryStats::kAll].Increase(amount);
    stats_.stats[kind][segment.pool].Increase(amount);
  }
  void Decrease(MemoryStats::Kind kind, const Segment& segment, uint64_t amount) {
    stats_.stats[kind][MemoryStats::kAll].Decrease(amount);
    stats_.stats[kind][segment.pool].Decrease(amount);
  }
  uint64_t Current(MemoryStats::Kind kind) const { return stats_.stats[kind][MemoryStats::kAll].current; }

  // In allocator_reports.cc.
  uint64_t Limit() const;
  bool HasRoom(uint64_t size) const { return size + Current(MemoryStats::kReservedBytes) <= Limit(); }
  uint64_t CountFreeBytes() const;
  Error OutOfMemory(uint64_t size) const;

  Device& device_;
  std::mutex mutex_;
  std::pmr::unsynchronized_pool_resource nodes_;
  std::pmr::map<Key, Block*> free_{&nodes_};
  std::map<const std::byte*, Segment> segments_;
  std::list<Segment> imports_;        // Apart from the others, since their addresses may overlap any.
  std::list<Segment> freed_imports_;  // Until the device has finished with them.
  std::unordered_map<const Segment*, std::list<Segment>::iterator> places_of_imports_;
  std::atomic<uint64_t> deallocations_{0};
  std::vector<Block*> awaiting_;
  std::array<Block*, kRecentBlocks> recent_{};
  size_t next_recent_ = 0;
  std::map<uint64_t, int> graphs_of_pool_;
  std::map<const Stream*, uint64_t> pool_of_stream_;
  uint64_t last_serial_ = 0;
  MemoryStats stats_;
  std::atomic<double> fraction_{1};

  // Since the cache was last emptied:
  uint64_t peak_ = 0;             // The most bytes in use.
  uint64_t largest_trimmed_ = 0;  // The largest segment that Trim gave back.
  uint64_t regrown_ = 0;          // The bytes of segments no larger than that which were needed afterwards.
};

NPUKIT_API CachingAllocator& AllocatorOf(Device& device);

using OwnedBlock = std::unique_ptr<Block, decltype(&CachingAllocator::Free)>;

// For the runtime's own temporaries.
NPUKIT_API OwnedBlock AllocateOn(Stream& stream, uint64_t size);

}  // namespace npukit::runtime

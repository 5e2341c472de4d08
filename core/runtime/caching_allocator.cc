#include "core/runtime/caching_allocator.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <utility>

#include "core/runtime/driver_library.h"
#include "core/runtime/graph.h"

namespace npukit::runtime {
namespace {

using Stats = MemoryStats;

// CUDA's sizes, so that the statistics of a program are the ones that its author knows.
constexpr uint64_t kMiB = 1 << 20;
constexpr uint64_t kLeastBlock = 512, kLargestSmallBlock = kMiB, kLargestSharedBlock = 10 * kMiB;
constexpr uint64_t kSmallSegment = 2 * kMiB, kSharedSegment = 20 * kMiB;
// Once the gaps in segments that are in use pass 1.5 times the peak and this much, a block must fill a fair part of its
// segment.
constexpr uint64_t kToleratedGaps = 64 * kMiB, kMostSegmentPerBlock = 4;

uint64_t RoundUp(uint64_t size, uint64_t multiple) { return (size + multiple - 1) & ~(multiple - 1); }

uint64_t SegmentSize(uint64_t block) {
  return block <= kLargestSmallBlock   ? kSmallSegment
         : block < kLargestSharedBlock ? kSharedSegment
                                       : RoundUp(block, 2 * kMiB);
}

bool IsSplit(const Block& block) { return block.before || block.after; }

}  // namespace

CachingAllocator::Key CachingAllocator::KeyOf(const Block& block) {
  return {block.segment->stream.id, block.segment->pool, block.segment->graph_pool, block.size, block.address()};
}

Block* CachingAllocator::Allocate(uint64_t requested, Stream& stream) {
  if (has_lost_a_device.load(std::memory_order_relaxed)) stream.Query();  // The cache would hide it.
  Notify(&Observer::Allocating, requested);
  const Graph* graph = stream.capture;
  std::unique_lock lock(mutex_);
  if (!awaiting_.empty()) CollectFinished();
  const uint64_t size = RoundUp(std::min(requested, UINT64_MAX / 2), std::max(kLeastBlock, device_.info.alignment));
  const Key wanted = {stream.id, size <= kLargestSmallBlock ? Stats::kSmall : Stats::kLarge, graph ? graph->pool : 0,
                      size, nullptr};
  Block* block = TakeRecent(wanted);
  if (!block) block = Carve(wanted, stream, lock);
  if (!block) {
    ++stats_.failures;
    const Error error = OutOfMemory(requested);
    lock.unlock();
    Notify(&Observer::AllocationFailed, stream, requested);
    throw error;
  }
  HandOut(block, requested)->first_step = graph ? graph->size() : 0;
  lock.unlock();
  Notify(&Observer::Allocated, *block);
  return block;
}

Block* CachingAllocator::AllocateShared(uint64_t size, Stream& stream, int given) {
  const npukit_driver& driver = device_.driver;
  const auto* sharing = FindExtension<npukit_sharing>(driver, "sharing");
  if (!sharing) {
    throw Error(Error::kRuntime, "The npu driver " + std::string(driver.name) +
                                     " cannot share memory between processes. Send tensor.cpu() instead.");
  }
  std::unique_lock lock(mutex_);
  if (!HasRoom(size)) ReleaseUnused(lock);
  if (!HasRoom(size)) throw OutOfMemory(size);
  npukit_allocation* allocation;
  void* address = nullptr;
  int32_t descriptor = -1;
  Check(given < 0 ? sharing->allocate_shared(device_.ordinal, size, &descriptor, &allocation, &address)
                  : sharing->open_shared(device_.ordinal, size, given, &allocation, &address),
        "share memory");
  if (given >= 0 && (descriptor = fcntl(given, F_DUPFD_CLOEXEC, 0)) < 0) {
    driver.deallocate(allocation);
    throw Error(Error::kRuntime,
                "Too many open files: each shared npu storage holds one. Raise the limit with ulimit -n.");
  }
  Block* block = AddSegment(allocation, address, size, Stats::kLarge, stream);
  if (!block) close(descriptor), throw OutOfMemory(size);
  block->segment->descriptor = descriptor;
  block->users.Add(stream);  // So that it is given back only once its own stream is done with it.
  HandOut(block, size);
  lock.unlock();
  Notify(&Observer::Allocated, *block);
  return block;
}

Block* CachingAllocator::HandOut(Block* block, uint64_t requested) {
  block->state = Block::kAllocated;
  block->requested = requested;
  Segment& segment = *block->segment;
  segment.last_use = ++allocations_;
  for (const auto kind : {Stats::kAllocation, Stats::kActive}) Count(kind, segment, 1);
  for (const auto kind : {Stats::kAllocatedBytes, Stats::kActiveBytes}) Count(kind, segment, block->size);
  Count(Stats::kRequestedBytes, segment, requested);
  peak_ = std::max(peak_, Current(Stats::kActiveBytes));
  return block;
}

void CachingAllocator::Free(Block* block) noexcept {
  if (!IsRunning()) return;  // A forked child may have inherited the lock held.
  Notify(&Observer::Freeing, *block);
  CachingAllocator& self = block->segment->device.allocator;
  std::lock_guard lock(self.mutex_);
  self.Count(Stats::kAllocation, *block->segment, -1);
  self.Count(Stats::kAllocatedBytes, *block->segment, -block->size);
  block->state = Block::kAwaitingUsers;
  try {
    block->users.Close() ? self.awaiting_.push_back(block) : self.Release(block);
  } catch (const std::exception&) {
    // The device is lost, which the next call reports. The block stays out of use.
  }
}

void CachingAllocator::RecordStream(Block& block, Stream& stream) {
  std::lock_guard lock(mutex_);
  if (&stream != &block.segment->stream) block.users.Add(stream);
}

void CachingAllocator::ForgetStream(Block& block, Stream& stream) {
  std::lock_guard lock(mutex_);
  if (&stream != &block.segment->stream) block.users.Remove(stream);
}

std::vector<Stream*> CachingAllocator::UsersOf(const Block& block) {
  std::lock_guard lock(mutex_);
  return block.users.streams();
}

void CachingAllocator::Hold(const npukit_allocation* allocation, int change) {
  std::lock_guard lock(mutex_);
  for (auto& [_, segment] : segments_) segment.graphs += segment.allocation == allocation ? change : 0;
}

std::vector<SegmentView> CachingAllocator::Segments() {
  std::lock_guard lock(mutex_);
  MergeRecent();
  std::vector<SegmentView> views;
  for (const auto& [_, segment] : segments_) {
    SegmentView& view =
        views.emplace_back(segment.size, segment.stream.id, segment.pool == Stats::kSmall, segment.graph_pool);
    for (const Block* block = segment.first; block; block = block->after)
      view.blocks.push_back(
          {reinterpret_cast<uintptr_t>(block->address()), block->size, block->requested, block->state});
  }
  return views;
}

Block* CachingAllocator::Find(const void* pointer) {
  const auto* address = static_cast<const std::byte*>(pointer);
  std::lock_guard lock(mutex_);
  const auto next = segments_.upper_bound(address);
  Block* block = next == segments_.begin() ? nullptr : std::prev(next)->second.first;
  while (block && address >= block->address() + block->size) block = block->after;
  return block && block->state == Block::kAllocated ? block : nullptr;
}

Block* CachingAllocator::TakeRecent(const Key& wanted) {
  for (Block*& block : recent_) {
    if (block && block->size == wanted.size && block->segment->stream.id == wanted.stream && !wanted.graph_pool)
      return std::exchange(block, nullptr);
  }
  return nullptr;
}

Block* CachingAllocator::Carve(const Key& wanted, Stream& stream, Lock& lock) {
  const auto take_cached = [&]() -> Block* {
    const bool is_fragmented = Current(Stats::kInactiveSplitBytes) > peak_ + peak_ / 2 + kToleratedGaps;
    if (!is_fragmented || wanted.pool == Stats::kSmall || wanted.graph_pool) return TakeFree(wanted);
    // Tensors that stay are keeping large segments from the driver. This one may stay too.
    const uint64_t largest_segment = std::max(kSharedSegment, kMostSegmentPerBlock * wanted.size);
    const Key too_large = {wanted.stream, wanted.pool, 0, largest_segment + 1, nullptr};
    for (auto found = free_.lower_bound(wanted); found != free_.end() && found->first < too_large; ++found) {
      if (Block* candidate = found->second; candidate->segment->size <= largest_segment) {
        Withdraw(candidate);
        return candidate;
      }
    }
    return nullptr;
  };
  Block* block = take_cached();
  if (!block) {
    MergeRecent();
    block = take_cached();
  }
  if (!block) {
    Trim(SegmentSize(wanted.size), lock);
    block = Grow(wanted, stream, false);
  }
  if (!block) {
    ++stats_.retries;
    AwaitUsers(lock);
    MergeRecent();
    block = TakeFree(wanted);
    if (!block) ReleaseUnused(lock);
    if (!block) block = Grow(wanted, stream, false);
    if (!block) block = Grow(wanted, stream, true);
  }
  if (!block) return nullptr;

  // A small remainder would be of no use to the large pool.
  if (const uint64_t rest = block->size - wanted.size; rest > (wanted.pool == Stats::kSmall ? 0 : kLargestSmallBlock)) {
    Block* tail =
        std::pmr::polymorphic_allocator(&nodes_).new_object<Block>(block->segment, block->offset + wanted.size, rest);
    tail->before = block;
    if ((tail->after = block->after)) tail->after->before = tail;
    block->after = tail;
    block->size = wanted.size;
    Offer(tail);
  }
  return block;
}

Block* CachingAllocator::TakeFree(const Key& wanted) {
  const auto found = free_.lower_bound(wanted);
  if (found == free_.end() || found->first.stream != wanted.stream || found->first.pool != wanted.pool ||
      found->first.graph_pool != wanted.graph_pool)
    return nullptr;
  Block* block = found->second;
  Withdraw(block);
  return block;
}

Block* CachingAllocator::Grow(const Key& wanted, Stream& stream, bool exactly) {
  const uint64_t size = exactly ? wanted.size : SegmentSize(wanted.size);
  if (size > device_.info.largest_allocation || !HasRoom(size)) return nullptr;
  npukit_allocation* allocation;
  void* address = nullptr;
  const npukit_status status = device_.driver.allocate(device_.ordinal, size, &allocation, &address);
  if (status.code == NPUKIT_OUT_OF_MEMORY) return nullptr;
  Check(status, "allocate memory");
  Block* block = AddSegment(allocation, address, size, wanted.pool, stream);
  if (block) block->segment->graph_pool = wanted.graph_pool;
  return block;
}

Block* CachingAllocator::AddSegment(npukit_allocation* allocation, void* address, uint64_t size, Stats::Pool pool,
                                    Stream& stream) {
  if (!device_.info.host_addressable) {
    address = mmap(nullptr, size, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (address == MAP_FAILED) return device_.driver.deallocate(allocation), nullptr;
  }
  auto* start = static_cast<std::byte*>(address);
  Segment& segment = segments_.try_emplace(start, device_, stream, allocation, start, size, pool).first->second;
  Count(Stats::kSegment, segment, 1);
  Count(Stats::kReservedBytes, segment, size);
  segment.first = std::pmr::polymorphic_allocator(&nodes_).new_object<Block>(&segment, 0, size);
  Notify(&Observer::SegmentAdded, *segment.first);
  return segment.first;
}

void CachingAllocator::Release(Block* block) {
  Notify(&Observer::Reusable, *block);
  Count(Stats::kActive, *block->segment, -1);
  Count(Stats::kActiveBytes, *block->segment, -block->size);
  Count(Stats::kRequestedBytes, *block->segment, -block->requested);
  if (const Segment& segment = *block->segment; segment.descriptor >= 0) {
    close(segment.descriptor);
    return RemoveSegment(segment);
  }
  if (block->segment->graph_pool) return RetireIfOrphaned(*Merge(block)->segment);
  block->state = Block::kRecent;
  if (block->segment->pool == Stats::kSmall) {
    const auto vacant = std::ranges::find(recent_, nullptr);
    std::swap(block, vacant != recent_.end() ? *vacant : recent_[next_recent_++ % recent_.size()]);
  }
  if (block) Merge(block);
}

void CachingAllocator::MergeRecent() {
  for (Block*& block : recent_) {
    if (block) Merge(std::exchange(block, nullptr));
  }
}

// Makes a block free, together with its free neighbours, and gives the whole.
Block* CachingAllocator::Merge(Block* block) {
  block->state = Block::kFree;
  for (Block* neighbour : {block->after, block->before}) {
    if (!neighbour || neighbour->state != Block::kFree) continue;
    Withdraw(neighbour);
    if (neighbour == block->before) std::swap(block, neighbour);
    block->size += neighbour->size;
    if ((block->after = neighbour->after)) block->after->before = block;
    std::pmr::polymorphic_allocator(&nodes_).delete_object(neighbour);
  }
  Offer(block);
  return block;
}

void CachingAllocator::Offer(Block* block) {
  free_.emplace(KeyOf(*block), block);
  if (!IsSplit(*block)) return;
  Count(Stats::kInactiveSplit, *block->segment, 1);
  Count(Stats::kInactiveSplitBytes, *block->segment, block->size);
}

void CachingAllocator::Withdraw(Block* block) {
  free_.erase(free_.find(KeyOf(*block)));
  if (!IsSplit(*block)) return;
  Count(Stats::kInactiveSplit, *block->segment, -1);
  Count(Stats::kInactiveSplitBytes, *block->segment, -block->size);
}

void CachingAllocator::RemoveSegment(const Segment& segment) {
  Notify(&Observer::SegmentRemoved, *segment.first);
  std::pmr::polymorphic_allocator(&nodes_).delete_object(segment.first);
  device_.driver.deallocate(segment.allocation);
  if (!device_.info.host_addressable) munmap(segment.address, segment.size);
  Count(Stats::kSegment, segment, -1);
  Count(Stats::kReservedBytes, segment, -segment.size);
  segments_.erase(segments_.find(segment.address));
}

MemoryStats CachingAllocator::stats() {
  std::lock_guard lock(mutex_);
  MergeRecent();
  return stats_;
}

void CachingAllocator::ResetStats(void (Stat::*reset)()) {
  std::lock_guard lock(mutex_);
  for (auto& pools : stats_.stats) {
    for (Stat& stat : pools) (stat.*reset)();
  }
  if (reset == &Stat::ResetAccumulated) stats_.retries = stats_.failures = 0;
}

uint64_t CachingAllocator::FreeBytes() {
  std::lock_guard lock(mutex_);
  return device_.info.total_memory - Current(Stats::kReservedBytes);
}

void CachingAllocator::SetFraction(double fraction) {
  if (!(fraction >= 0 && fraction <= 1)) {
    throw Error(Error::kValue, "Invalid fraction value: " + std::to_string(fraction) + ". Allowed range: 0~1");
  }
  fraction_ = fraction;
}

uint64_t CachingAllocator::Limit() const {
  return fraction_ == 1 ? device_.info.total_memory : uint64_t(fraction_ * device_.info.total_memory);
}

Error CachingAllocator::OutOfMemory(uint64_t size) const {
  const uint64_t total = device_.info.total_memory, reserved = Current(Stats::kReservedBytes);
  const uint64_t allocated = Current(Stats::kAllocatedBytes);
  std::string message = "NPU out of memory. Tried to allocate " + FormatSize(size) + ". " + device_.label() +
                        " has a total capacity of " + FormatSize(total) + " of which " + FormatSize(total - reserved) +
                        " is free. " + FormatSize(allocated) + " is allocated by PyTorch, and " +
                        FormatSize(reserved - allocated) + " is reserved but unallocated.";
  if (Limit() < total) message += " set_per_process_memory_fraction allows " + FormatSize(Limit()) + ".";
  if (size + reserved <= Limit()) {
    const uint64_t largest = device_.info.largest_allocation;
    message += size > largest ? " One allocation can be at most " + FormatSize(largest) + "."
                              : " The driver cannot get that much now: CPU tensors or other programs may be using it.";
  }
  return Error(Error::kOutOfMemory, message);
}

}  // namespace npukit::runtime

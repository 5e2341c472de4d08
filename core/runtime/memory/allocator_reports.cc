// The caching allocator's statistics, snapshots and limit, and its message when memory runs out.
#include "core/runtime/device/device.h"
#include "core/runtime/memory/caching_allocator.h"

namespace npukit::runtime {

std::vector<SegmentView> CachingAllocator::Segments() {
  const std::lock_guard lock(mutex_);
  MergeRecent();
  std::vector<SegmentView> views;
  for (const auto& [_, segment] : segments_) {
    SegmentView view = {segment.size, segment.stream.id, segment.pool == MemoryStats::kSmall, segment.graph_pool, {}};
    for (const Block* block = segment.first; block; block = block->after) {
      const auto address = reinterpret_cast<uintptr_t>(block->address());
      view.blocks.push_back({address, block->size, block->requested, block->state});
    }
    views.push_back(std::move(view));
  }
  return views;
}

MemoryStats CachingAllocator::stats() {
  const std::lock_guard lock(mutex_);
  MergeRecent();
  return stats_;
}

void CachingAllocator::ResetStats(void (Stat::*reset)()) {
  const std::lock_guard lock(mutex_);
  for (auto& pools : stats_.stats) {
    for (Stat& stat : pools) {
      (stat.*reset)();
    }
  }
  if (reset == &Stat::ResetAccumulated) {
    stats_.retries = 0;
    stats_.failures = 0;
  }
}

uint64_t CachingAllocator::FreeBytes() {
  const std::lock_guard lock(mutex_);
  return CountFreeBytes();
}

uint64_t CachingAllocator::CountFreeBytes() const {
  const uint64_t unreserved = device_.info.total_memory - Current(MemoryStats::kReservedBytes);
  if (!device_.free_memory) {
    return unreserved;
  }
  uint64_t free = 0;
  Check(device_.free_memory->query_free_memory(device_.ordinal, &free), "count its free memory");
  return std::min(free, unreserved);
}

void CachingAllocator::SetFraction(double fraction) {
  const bool is_valid = fraction >= 0 && fraction <= 1;
  if (!is_valid) {
    throw Error(Error::kValue, "Invalid fraction value: " + std::to_string(fraction) + ". Allowed range: 0~1");
  }
  fraction_ = fraction;
}

uint64_t CachingAllocator::Limit() const {
  const uint64_t total = device_.info.total_memory;
  return fraction_ == 1 ? total : uint64_t(fraction_ * double(total));
}

Error CachingAllocator::OutOfMemory(uint64_t size) const {
  const uint64_t total = device_.info.total_memory;
  const uint64_t largest = device_.info.largest_allocation;
  const uint64_t reserved = Current(MemoryStats::kReservedBytes);
  const uint64_t allocated = Current(MemoryStats::kAllocatedBytes);
  std::string message = "NPU out of memory. Tried to allocate " + FormatSize(size) + ". " + device_.label() +
                        " has a total capacity of " + FormatSize(total) + " of which " + FormatSize(CountFreeBytes()) +
                        " is free. " + FormatSize(allocated) + " is allocated by PyTorch, and " +
                        FormatSize(reserved - allocated) + " is reserved but unallocated.";
  if (Limit() < total) {
    message += " set_per_process_memory_fraction allows " + FormatSize(Limit()) + ".";
  }
  if (HasRoom(size) && size > largest) {
    message += " One allocation can be at most " + FormatSize(largest) + ".";
  } else if (HasRoom(size)) {
    message += " The driver cannot get that much now: CPU tensors or other programs may be using it.";
  }
  return {Error::kOutOfMemory, message};
}

}  // namespace npukit::runtime

#include "core/runtime/memory/pinned_allocator.h"

#include <bit>

#include "core/runtime/device/process.h"
#include "core/runtime/memory/observer.h"

namespace npukit::runtime {
namespace {

constexpr uint64_t kLeastSize = 4096;
constexpr uint64_t kGreatestSize = uint64_t{1} << 62;

}  // namespace

PinnedAllocator& Pinned() {
  Start();
  // Never destroyed: tensors are freed after static destructors have run.
  static PinnedAllocator& allocator = *new PinnedAllocator(Driver());
  return allocator;
}

void* PinnedAllocator::Allocate(uint64_t requested) {
  const uint64_t size = std::bit_ceil(std::clamp(requested, kLeastSize, kGreatestSize));
  std::unique_lock lock(mutex_);
  Region* region = TakeCached(size);
  if (!region) {
    region = Grow(size, lock);
  }
  region->owners = 1;
  stats_.active.Increase(1);
  stats_.active_bytes.Increase(size);
  return region->address;
}

PinnedAllocator::Region* PinnedAllocator::TakeCached(uint64_t size) {
  const auto oldest = cached_.lower_bound(size);
  if (oldest == cached_.end() || oldest->first != size || !oldest->second->users.Finished()) {
    return nullptr;
  }
  return cached_.extract(oldest).mapped();
}

PinnedAllocator::Region* PinnedAllocator::Grow(uint64_t size, std::unique_lock<std::mutex>& lock) {
  void* address = nullptr;
  npukit_status status = driver_.allocate_pinned(size, &address);
  if (status.code == NPUKIT_OUT_OF_MEMORY) {
    ReleaseCached(lock);
    status = driver_.allocate_pinned(size, &address);
  }
  Check(status, ("allocate " + FormatSize(size) + " of pinned memory").c_str());
  stats_.allocations.Increase(1);
  stats_.allocated_bytes.Increase(size);
  auto* start = static_cast<std::byte*>(address);
  return &regions_.try_emplace(start, start, size).first->second;
}

void PinnedAllocator::Free(void* address) noexcept {
  if (!IsRunning()) {
    return;  // A forked child may have inherited the lock held.
  }
  try {
    PinnedAllocator& self = Pinned();
    const std::lock_guard lock(self.mutex_);
    Region* region = self.Find(address);
    --region->owners;
    if (region->owners > 0) {
      return;
    }
    memory_observers.Notify(&MemoryObserver::FreeingPinned, std::span<const std::byte>(region->address, region->size));
    self.stats_.active.Decrease(1);
    self.stats_.active_bytes.Decrease(region->size);
    region->users.Close();
    self.cached_.emplace(region->size, region);
  } catch (const std::exception&) {
    return;  // The device is lost, which the next call reports. The memory stays out of use.
  }
}

bool PinnedAllocator::Contains(const void* address) {
  const std::lock_guard lock(mutex_);
  return Find(address) != nullptr;
}

bool PinnedAllocator::RecordStream(const void* address, Stream& stream) {
  const std::lock_guard lock(mutex_);
  Region* region = Find(address);
  if (!region) {
    return false;
  }
  region->users.Add(stream);
  return true;
}

std::shared_ptr<void> PinnedAllocator::Hold(const void* address) {
  const std::lock_guard lock(mutex_);
  ++Find(address)->owners;
  return {const_cast<void*>(address), Free};
}

PinnedAllocator::Region* PinnedAllocator::Find(const void* pointer) {
  const auto* address = static_cast<const std::byte*>(pointer);
  const auto next = regions_.upper_bound(address);
  if (next == regions_.begin()) {
    return nullptr;
  }
  Region& region = std::prev(next)->second;
  return address < region.address + region.size ? &region : nullptr;
}

void PinnedAllocator::ReleaseCached(std::unique_lock<std::mutex>& lock) {
  Events uses;
  for (const auto& [_, region] : cached_) {
    std::ranges::copy(region->users.events(), std::back_inserter(uses));
  }
  AwaitUnlocked(uses, lock);
  std::erase_if(cached_, [&](const auto& entry) {
    const auto [size, region] = entry;
    if (!region->users.Finished()) {
      return false;
    }
    driver_.deallocate_pinned(region->address, size);
    stats_.allocations.Decrease(1);
    stats_.allocated_bytes.Decrease(size);
    regions_.erase(region->address);
    return true;
  });
}

void PinnedAllocator::EmptyCache() {
  std::unique_lock lock(mutex_);
  ReleaseCached(lock);
}

PinnedStats PinnedAllocator::stats() {
  const std::lock_guard lock(mutex_);
  return stats_;
}

void PinnedAllocator::ResetStats(void (Stat::*reset)()) {
  const std::lock_guard lock(mutex_);
  for (Stat* stat : {&stats_.active, &stats_.active_bytes, &stats_.allocations, &stats_.allocated_bytes}) {
    (stat->*reset)();
  }
}

}  // namespace npukit::runtime

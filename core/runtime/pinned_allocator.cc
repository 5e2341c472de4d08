#include "core/runtime/pinned_allocator.h"

#include <bit>

#include "core/runtime/runtime.h"

namespace npukit::runtime {

void* PinnedAllocator::Allocate(uint64_t requested) {
  const uint64_t size = std::bit_ceil(std::clamp<uint64_t>(requested, 4096, uint64_t{1} << 62));
  std::unique_lock lock(mutex_);
  void* address = nullptr;
  if (const auto oldest = cached_.lower_bound(size);
      oldest != cached_.end() && oldest->first == size && oldest->second->users.Finished()) {
    address = cached_.extract(oldest).mapped()->address;
  } else {
    npukit_status status = driver_.allocate_pinned(size, &address);
    if (status.code == NPUKIT_OUT_OF_MEMORY) {
      ReleaseCached(lock);
      status = driver_.allocate_pinned(size, &address);
    }
    Check(status, ("allocate " + FormatSize(size) + " of pinned memory").c_str());
    blocks_.try_emplace(static_cast<std::byte*>(address), static_cast<std::byte*>(address), size);
    stats_.allocations.Change(1);
    stats_.allocated_bytes.Change(size);
  }
  Find(address)->owners = 1;
  stats_.active.Change(1);
  stats_.active_bytes.Change(size);
  return address;
}

void PinnedAllocator::Free(void* address) noexcept {
  if (!IsRunning()) return;  // A forked child may have inherited the lock held.
  try {
    PinnedAllocator& self = Pinned();
    std::lock_guard lock(self.mutex_);
    Block* block = self.Find(address);
    if (--block->owners > 0) return;
    Notify(&Observer::FreeingPinned, std::span<const std::byte>(block->address, block->size));
    self.stats_.active.Change(-1);
    self.stats_.active_bytes.Change(-block->size);
    block->users.Close();
    self.cached_.emplace(block->size, block);
  } catch (const std::exception&) {
    // The device is lost, which the next call reports. The block stays out of use.
  }
}

bool PinnedAllocator::Contains(const void* address) {
  std::lock_guard lock(mutex_);
  return Find(address);
}

bool PinnedAllocator::RecordStream(const void* address, Stream& stream) {
  std::lock_guard lock(mutex_);
  Block* block = Find(address);
  if (block) block->users.Add(stream);
  return block;
}

std::shared_ptr<void> PinnedAllocator::Hold(const void* address) {
  std::lock_guard lock(mutex_);
  ++Find(address)->owners;
  return {const_cast<void*>(address), Free};
}

PinnedAllocator::Block* PinnedAllocator::Find(const void* pointer) {
  const auto* address = static_cast<const std::byte*>(pointer);
  const auto next = blocks_.upper_bound(address);
  if (next == blocks_.begin()) return nullptr;
  Block& block = std::prev(next)->second;
  return address < block.address + block.size ? &block : nullptr;
}

void PinnedAllocator::ReleaseCached(std::unique_lock<std::mutex>& lock) {
  Events uses;
  for (const auto& [_, block] : cached_) std::ranges::copy(block->users.events(), std::back_inserter(uses));
  AwaitUnlocked(uses, lock);
  std::erase_if(cached_, [&](const auto& entry) {
    const auto [size, block] = entry;
    if (!block->users.Finished()) return false;
    driver_.deallocate_pinned(block->address, size);
    stats_.allocations.Change(-1);
    stats_.allocated_bytes.Change(-size);
    blocks_.erase(block->address);
    return true;
  });
}

void PinnedAllocator::EmptyCache() {
  std::unique_lock lock(mutex_);
  ReleaseCached(lock);
}

PinnedStats PinnedAllocator::stats() {
  std::lock_guard lock(mutex_);
  return stats_;
}

void PinnedAllocator::ResetStats(void (Stat::*reset)()) {
  std::lock_guard lock(mutex_);
  for (Stat* stat : {&stats_.active, &stats_.active_bytes, &stats_.allocations, &stats_.allocated_bytes})
    (stat->*reset)();
}

}  // namespace npukit::runtime

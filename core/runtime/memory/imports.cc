// Memory that other software owns, as blocks of the caching allocator.
#include <sys/mman.h>

#include <bit>

#include "core/runtime/device/native.h"
#include "core/runtime/memory/caching_allocator.h"
#include "core/runtime/memory/observer.h"

namespace npukit::runtime {

Block* CachingAllocator::Import(uint64_t address, uint64_t size, Stream& stream, std::shared_ptr<void> owner) {
  CollectImports();
  npukit_allocation* allocation = nullptr;
  uint64_t offset = 0;
  Check(NativeHandlesOf(device_).import_memory(device_.ordinal, address, size, &allocation, &offset), "import memory");
  void* start = std::bit_cast<void*>(address - offset);
  if (!device_.info.host_addressable) {
    start = mmap(nullptr, offset + size, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (start == MAP_FAILED) {
      device_.driver.deallocate(allocation);
      throw Error(Error::kOutOfMemory, "There are no addresses left to stand for " + FormatSize(size) + ".");
    }
  }

  Lock lock(mutex_);
  Segment& segment = imports_.emplace_back(device_, stream, allocation, static_cast<std::byte*>(start), offset + size,
                                           MemoryStats::kLarge);
  places_of_imports_.emplace(&segment, std::prev(imports_.end()));
  segment.owner = std::move(owner);
  Block* block = std::pmr::polymorphic_allocator(&nodes_).new_object<Block>(&segment, offset, size);
  segment.first = block;
  memory_observers.Notify(&MemoryObserver::SegmentAdded, *block);
  block->state = Block::kAllocated;
  block->requested = size;
  block->serial = ++last_serial_;
  lock.unlock();
  memory_observers.Notify(&MemoryObserver::Allocated, *block);
  return block;
}

void CachingAllocator::FreeImport(Block* block) noexcept {
  try {
    Lock lock(mutex_);
    // Its owner knows none of our streams, so it gets the memory back only after all that may be using it.
    for (Stream* stream : device_.PublicStreams()) {
      if (!stream->Query()) {
        block->users.Add(*stream);
      }
    }
    block->users.Close();
    block->state = Block::kAwaitingUsers;
    freed_imports_.splice(freed_imports_.end(), imports_, places_of_imports_.extract(block->segment).mapped());
    lock.unlock();
    CollectImports();
  } catch (const std::exception&) {
    return;  // The device is lost, which the next call reports.
  }
}

void CachingAllocator::CollectImports() {
  std::vector<std::shared_ptr<void>> owners;  // Before the lock, so that they go after it.
  const std::lock_guard lock(mutex_);
  for (auto next = freed_imports_.begin(); next != freed_imports_.end();) {
    Segment& segment = *next;
    Block* block = segment.first;
    if (segment.graphs > 0 || !block->users.Finished()) {
      ++next;
      continue;
    }
    memory_observers.Notify(&MemoryObserver::Reusable, *block);
    memory_observers.Notify(&MemoryObserver::SegmentRemoved, *block);
    std::pmr::polymorphic_allocator(&nodes_).delete_object(block);
    ++deallocations_;
    device_.driver.deallocate(segment.allocation);
    if (!device_.info.host_addressable) {
      munmap(segment.address, segment.size);
    }
    owners.push_back(std::move(segment.owner));
    next = freed_imports_.erase(next);
  }
}

Block* CachingAllocator::FindImport(const std::byte* address) {
  // Of several that hold the address, the one that reaches furthest holds all of any tensor that starts there.
  Block* found = nullptr;
  const auto end_of = [](const Block* block) { return block->address() + block->size; };
  for (const Segment& segment : imports_) {
    Block* block = segment.first;
    const bool holds = address >= block->address() && address < end_of(block);
    if (holds && (!found || end_of(block) > end_of(found))) {
      found = block;
    }
  }
  return found;
}

}  // namespace npukit::runtime

// What the debugging tools see of the allocators.
#pragma once

#include <span>

#include "core/runtime/device/observer_list.h"
#include "core/runtime/memory/block.h"

namespace npukit::runtime {

class NPUKIT_API MemoryObserver {
 public:
  // A throw refuses the allocation.
  virtual void Allocating(uint64_t /*size*/) {}
  virtual void Allocated(const Block&) {}
  virtual void Freeing(const Block&) {}
  virtual void AllocationFailed(const Stream&, uint64_t /*size*/) {}
  virtual void FreeingPinned(std::span<const std::byte>) {}

  // These three come with the allocator locked. A segment is given as its one block.
  virtual void Reusable(const Block&) {}
  virtual void SegmentAdded(const Block&) {}
  virtual void SegmentRemoved(const Block&) {}

 protected:
  ~MemoryObserver() = default;
};

// Only the runtime's own library has it.
extern ObserverList<MemoryObserver> memory_observers;

}  // namespace npukit::runtime

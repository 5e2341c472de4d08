#include "core/runtime/debug/memory_history.h"

#include "core/runtime/device/device.h"
#include "core/runtime/memory/caching_allocator.h"
#include "core/runtime/memory/observer.h"

namespace npukit::runtime {
namespace {

using Options = MemoryHistory::Options;

uintptr_t AddressOf(const Block& block) { return reinterpret_cast<uintptr_t>(block.address()); }

struct HistoryWriter final : MemoryObserver {
  void Allocated(const Block& block) override {
    CallStack stack = StackIf(&Options::stacks_of_allocations);
    Add("alloc", block, block.requested, stack);
    const std::lock_guard lock(mutex);
    history.owners[AddressOf(block)] = std::move(stack);
  }

  void Freeing(const Block& block) override {
    Add("free_requested", block, block.requested, StackIf(&Options::stacks_of_frees));
  }

  void Reusable(const Block& block) override {
    Add("free_completed", block, block.requested);
    const std::lock_guard lock(mutex);
    history.owners.erase(AddressOf(block));
  }

  void SegmentAdded(const Block& block) override { Add("segment_alloc", block, block.size); }
  void SegmentRemoved(const Block& block) override { Add("segment_free", block, block.size); }

  void AllocationFailed(const Stream& stream, uint64_t size) override {
    const uint64_t free_bytes = AllocatorOf(stream.device).FreeBytes();
    Add("oom", stream, free_bytes, size, StackIf(&Options::stacks_of_allocations));
  }

  CallStack StackIf(bool Options::* wanted) {
    std::unique_lock lock(mutex);
    if (!(options.*wanted)) {
      return {};
    }
    lock.unlock();
    return current_stack();
  }

  void Add(const char* action, const Block& block, uint64_t size, CallStack stack = {}) {
    Add(action, block.segment->stream, AddressOf(block), size, std::move(stack));
  }

  void Add(const char* action, const Stream& stream, uintptr_t address, uint64_t size, CallStack stack) {
    const auto now = std::chrono::floor<std::chrono::microseconds>(std::chrono::system_clock::now().time_since_epoch());
    const std::lock_guard lock(mutex);
    if (!options.traces || options.skipped_actions.contains(action)) {
      return;
    }
    auto& trace = history.traces[stream.device.index];
    trace.push_back({action, address, size, stream.id, now.count(), std::move(stack)});
    while (trace.size() > options.most_entries) {
      trace.pop_front();
    }
  }

  std::mutex mutex;
  Options options;
  MemoryHistory history;
};

HistoryWriter& writer = *new HistoryWriter;

}  // namespace

void RecordMemoryHistory(const MemoryHistory::Options* options, bool clear) {
  memory_observers.Set(Seat::kMemoryHistory, writer, options != nullptr);
  const std::lock_guard lock(writer.mutex);
  if (options) {
    writer.options = *options;
  } else {
    writer.options = {};
    writer.history.owners.clear();  // Nobody would see these blocks change hands.
  }
  if (clear) {
    writer.history.traces.clear();
  }
}

MemoryHistory CurrentMemoryHistory() {
  const std::lock_guard lock(writer.mutex);
  return writer.history;
}

}  // namespace npukit::runtime

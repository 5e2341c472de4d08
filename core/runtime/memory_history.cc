#include "core/runtime/memory_history.h"

#include "core/runtime/device.h"

namespace npukit::runtime {
namespace {

uintptr_t AddressOf(const Block& block) { return reinterpret_cast<uintptr_t>(block.address()); }

struct Recorder final : Observer {
  void Allocated(const Block& block) override {
    CallStack stack = StackIf(&MemoryHistory::Options::stacks_of_allocations);
    Add("alloc", block, block.requested, stack);
    std::lock_guard lock(mutex);
    history.owners[AddressOf(block)] = std::move(stack);
  }

  void Freeing(const Block& block) override {
    Add("free_requested", block, block.requested, StackIf(&MemoryHistory::Options::stacks_of_frees));
  }

  void Reusable(const Block& block) override {
    Add("free_completed", block, block.requested);
    std::lock_guard lock(mutex);
    history.owners.erase(AddressOf(block));
  }

  void SegmentAdded(const Block& block) override { Add("segment_alloc", block, block.size); }
  void SegmentRemoved(const Block& block) override { Add("segment_free", block, block.size); }

  void AllocationFailed(const Stream& stream, uint64_t size) override {
    Add("oom", stream, stream.device.allocator.FreeBytes(), size,
        StackIf(&MemoryHistory::Options::stacks_of_allocations));
  }

  CallStack StackIf(bool MemoryHistory::Options::* wanted) {
    const bool is_wanted = (std::lock_guard(mutex), options.*wanted);
    return is_wanted ? current_stack() : CallStack();
  }

  void Add(const char* action, const Block& block, uint64_t size, CallStack stack = {}) {
    Add(action, block.segment->stream, AddressOf(block), size, std::move(stack));
  }

  void Add(const char* action, const Stream& stream, uintptr_t address, uint64_t size, CallStack stack) {
    const auto now = std::chrono::floor<std::chrono::microseconds>(std::chrono::system_clock::now().time_since_epoch());
    std::lock_guard lock(mutex);
    if (!options.traces || options.skipped_actions.contains(action)) return;
    auto& trace = history.traces[stream.device.index];
    trace.push_back({action, address, size, stream.id, now.count(), std::move(stack)});
    while (trace.size() > options.most_entries) trace.pop_front();
  }

  std::mutex mutex;
  MemoryHistory::Options options;
  MemoryHistory history;
};

Recorder& recorder = *new Recorder;

}  // namespace

void RecordMemoryHistory(const MemoryHistory::Options* options, bool clear) {
  options ? Watch(Seat::kMemoryHistory, recorder) : Unwatch(Seat::kMemoryHistory);
  std::lock_guard lock(recorder.mutex);
  recorder.options = options ? *options : MemoryHistory::Options();
  if (clear) recorder.history.traces.clear();
  if (!options) recorder.history.owners.clear();  // Nobody would see these blocks change hands.
}

MemoryHistory CurrentMemoryHistory() {
  std::lock_guard lock(recorder.mutex);
  return recorder.history;
}

}  // namespace npukit::runtime

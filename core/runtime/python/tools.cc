#include "core/runtime/python/tools.h"

#include <nanobind/stl/set.h>
#include <nanobind/stl/string.h>

#include "core/runtime/debug/fault_layer.h"
#include "core/runtime/debug/memory_history.h"
#include "core/runtime/debug/report.h"
#include "core/runtime/device/device.h"
#include "core/runtime/memory/caching_allocator.h"
#include "core/runtime/python/gil.h"
#include "core/runtime/python/stack.h"

namespace nb = nanobind;

namespace npukit::runtime {
namespace {

using namespace nb::literals;

template <class... Items>
nb::object Dict(Items&&... items) {
  return nb::handle(reinterpret_cast<PyObject*>(&PyDict_Type))(std::forward<Items>(items)...);
}

// Equal frames become one object, which keeps a pickle small.
class Frames {
 public:
  nb::list operator()(const CallStack& stack) {
    nb::list frames;
    for (const Frame& frame : stack) {
      nb::object& made = made_[frame];
      if (!made)
        made = Dict("filename"_a = frame.function->file, "line"_a = frame.line, "name"_a = frame.function->name);
      frames.append(made);
    }
    return frames;
  }

 private:
  std::map<Frame, nb::object> made_;
};

nb::object DescribeSegment(int device, const SegmentView& segment, MemoryHistory& history, Frames& frames) {
  constexpr const char* kStates[] = {"inactive", "active_allocated", "active_pending_free", "inactive", "inactive"};
  nb::list blocks;
  uint64_t allocated = 0, active = 0, requested = 0;
  for (const auto& [address, size, asked, state] : segment.blocks) {
    const bool is_active = state == Block::kAllocated || state == Block::kAwaitingUsers;
    allocated += state == Block::kAllocated ? size : 0, active += is_active ? size : 0,
        requested += is_active ? asked : 0;
    blocks.append(Dict("address"_a = address, "size"_a = size, "requested_size"_a = is_active ? asked : 0,
                       "state"_a = kStates[state], "frames"_a = frames(history.owners[address])));
  }
  return Dict("device"_a = device, "address"_a = segment.blocks[0].address, "total_size"_a = segment.size,
              "allocated_size"_a = allocated, "active_size"_a = active, "requested_size"_a = requested,
              "stream"_a = segment.stream, "segment_type"_a = segment.is_small ? "small" : "large",
              "segment_pool_id"_a = nb::make_tuple(0, segment.graph_pool), "is_expandable"_a = false,
              "frames"_a = nb::list(), "blocks"_a = blocks);
}

nb::object Snapshot() {
  MemoryHistory history = CurrentMemoryHistory();
  Frames frames;
  nb::list segments, traces;
  for (int device = 0; device < DeviceCount(); ++device) {
    for (const SegmentView& segment : AllocatorOf(GetDevice(device)).Segments())
      segments.append(DescribeSegment(device, segment, history, frames));
    nb::list trace;
    for (const auto& [action, address, size, stream, time, stack] : history.traces[device]) {
      const nb::object entry = Dict("action"_a = action, "size"_a = size, "stream"_a = stream, "time_us"_a = time,
                                    "frames"_a = frames(stack));
      entry[std::string_view(action) == "oom" ? "device_free" : "addr"] = address;
      trace.append(entry);
    }
    traces.append(trace);
  }
  return Dict("segments"_a = segments, "device_traces"_a = traces);
}

nb::object DescribeReport() {
  const Report report = (GilRelease(), CurrentReport());
  Frames frames;
  nb::list kernels, fallbacks, waits, peaks;
  const auto row = [&](const std::string& name, const CallStack& stack, const Tally& tally) {
    return nb::make_tuple(name, frames(stack), tally.count, tally.nanoseconds);
  };
  for (const auto& [name, tally] : report.kernels) kernels.append(row(name, {}, tally));
  for (const auto& [key, tally] : report.fallbacks) fallbacks.append(row(key.first, key.second, tally));
  for (const auto& [key, tally] : report.waits) waits.append(row(key.first, key.second, tally));
  for (int device = 0; device < DeviceCount(); ++device) {
    const MemoryStats stats = AllocatorOf(GetDevice(device)).stats();
    peaks.append(nb::make_tuple(stats.stats[MemoryStats::kAllocatedBytes][MemoryStats::kAll].highest,
                                stats.stats[MemoryStats::kReservedBytes][MemoryStats::kAll].highest));
  }
  return Dict("kernels"_a = kernels, "fallbacks"_a = fallbacks, "waits"_a = waits, "peaks"_a = peaks);
}

}  // namespace

void BindTools(nb::module_& m) {
  current_stack = PythonStack;
  m.def("record_memory_history", [](bool enabled, bool traces, bool allocations, bool frees, size_t most,
                                    std::set<std::string> skipped, bool clear) {
    const MemoryHistory::Options options = {traces, allocations, frees, most, std::move(skipped)};
    RecordMemoryHistory(enabled ? &options : nullptr, clear);
  });
  m.def("memory_snapshot", Snapshot);
  m.def("report", DescribeReport);
  m.def("inject_fault", InjectFault);
  m.def("sync_debug_mode", [] { return sync_debug_mode.load(); });
  m.def("set_sync_debug_mode", [](int mode) { sync_debug_mode = mode; });
}

}  // namespace npukit::runtime

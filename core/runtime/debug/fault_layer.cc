#include "core/runtime/debug/fault_layer.h"

#include <map>
#include <mutex>
#include <utility>

#include "core/runtime/debug/tables_below.h"
#include "core/runtime/memory/observer.h"

namespace npukit::runtime {
namespace {

constexpr npukit_status kFailed = {NPUKIT_OUT_OF_MEMORY, "an injected fault"};
constexpr npukit_status kLost = {NPUKIT_DEVICE_LOST, "the device is lost"};

struct Injector final : MemoryObserver {
  explicit Injector(const npukit_driver& driver) : below(driver) {}

  // Counts a call of this kind, and says whether it is the one to fail.
  bool IsDue(std::string_view met) {
    const std::lock_guard lock(mutex);
    if (met != kind) {
      return false;
    }
    --calls_left;
    return calls_left == -1;
  }

  void Allocating(uint64_t) override {
    if (IsDue("block")) {
      throw Error(Error::kOutOfMemory, "NPU out of memory: an injected fault");
    }
  }

  TablesBelow below;
  std::atomic<bool> is_lost{false};
  std::atomic<uint64_t> failed_launch{0};
  std::mutex mutex;
  std::string kind;
  int64_t calls_left = 0;
  std::map<const npukit_graph*, uint64_t> first_ids;  // A graph's launch fails as its first command.
};

Injector* injector;

template <auto kEntry, class... Args>
npukit_status UnlessLost(Args... args) {
  if (injector->is_lost) {
    return kLost;
  }
  return injector->below.Call<kEntry>(args...);
}

void LoseDeviceIfDue() {
  if (injector->IsDue("device")) {
    injector->is_lost = true;
  }
}

template <auto kEntry, class... Args>
npukit_status Copy(Args... args) {
  LoseDeviceIfDue();
  if (injector->IsDue("copy")) {
    return kFailed;
  }
  return UnlessLost<kEntry>(args...);
}

template <auto kEntry, class... Args>
npukit_status LaunchWithId(uint64_t id, Args... args) {
  LoseDeviceIfDue();
  if (injector->IsDue("queued launch")) {
    injector->failed_launch = id;
    return {};
  }
  if (injector->IsDue("launch")) {
    return kFailed;
  }
  return UnlessLost<kEntry>(args...);
}

template <auto kEntry, class Handle, class Arguments>
npukit_status Launch(npukit_stream* stream, Handle* handle, const Arguments* launch) {
  return LaunchWithId<kEntry>(launch->id, stream, handle, launch);
}

npukit_status CreateGraph(uint32_t device, const npukit_command* commands, uint32_t count, npukit_graph** graph) {
  const npukit_status status = UnlessLost<&npukit_graphs::create_graph>(device, commands, count, graph);
  if (status.code == NPUKIT_OK) {
    const std::lock_guard lock(injector->mutex);
    injector->first_ids[*graph] = commands[0].launch->id;
  }
  return status;
}

npukit_status LaunchGraph(npukit_stream* stream, npukit_graph* graph) {
  std::unique_lock lock(injector->mutex);
  const uint64_t id = injector->first_ids[graph];
  lock.unlock();
  return LaunchWithId<&npukit_graphs::launch_graph>(id, stream, graph);
}

npukit_status Allocate(uint32_t device, uint64_t size, npukit_allocation** allocation, void** address) {
  if (injector->IsDue("segment")) {
    return kFailed;
  }
  return UnlessLost<&npukit_driver::allocate>(device, size, allocation, address);
}

npukit_status TakeFault(uint32_t device, npukit_fault* fault) {
  const npukit_status status = UnlessLost<&npukit_driver::take_fault>(device, fault);
  if (const uint64_t id = injector->failed_launch.exchange(0)) {
    *fault = {NPUKIT_FAULT_FAILED, 0, id, kFailed.code, 0};
  }
  return status;
}

// An entry that the driver lacks stays null.
template <class Entry>
void Replace(Entry& entry, std::type_identity_t<Entry> replacement) {
  if (entry) {
    entry = replacement;
  }
}

template <auto... kEntries, class Table>
void FailOnceLost(Table& layer) {
  (Replace(layer.*kEntries, UnlessLost<kEntries>), ...);
}

const void* GetFaultyExtension(const char* name) {
  TablesBelow& below = injector->below;
  const std::string_view wanted = name;
  if (wanted == "bindings") {
    return below.Changed<npukit_bindings>(name, [](npukit_bindings& layer) {
      FailOnceLost<&npukit_bindings::bind_program>(layer);
      layer.launch_binding = Launch<&npukit_bindings::launch_binding>;
    });
  }
  if (wanted == "graphs") {
    return below.Changed<npukit_graphs>(name, [](npukit_graphs& layer) {
      FailOnceLost<&npukit_graphs::update_graph>(layer);
      layer.create_graph = CreateGraph;
      layer.launch_graph = LaunchGraph;
    });
  }
  if (wanted == "fills") {
    return below.Changed<npukit_fills>(name, [](npukit_fills& layer) { layer.fill = Copy<&npukit_fills::fill>; });
  }
  if (wanted == "event_flags") {
    using Table = npukit_event_flags;
    return below.Changed<Table>(name, [](Table& layer) { FailOnceLost<&Table::create_event_with_flags>(layer); });
  }
  if (wanted == "free_memory") {
    using Table = npukit_free_memory;
    return below.Changed<Table>(name, [](Table& layer) { FailOnceLost<&Table::query_free_memory>(layer); });
  }
  if (wanted == "native_handles") {
    using Table = npukit_native_handles;
    return below.Changed<Table>(name, [](Table& layer) {
      FailOnceLost<&Table::import_memory, &Table::wait_for_native, &Table::make_native_wait>(layer);
    });
  }
  return below.Unchanged(name);
}

}  // namespace

npukit_driver WithFaults(const npukit_driver& below) {
  injector = new Injector(below);
  memory_observers.Add(Seat::kFaults, *injector);

  using Table = npukit_driver;
  Table layer = below;
  layer.get_extension = GetFaultyExtension;
  Replace(layer.allocate, Allocate);
  Replace(layer.take_fault, TakeFault);
  Replace(layer.copy_to_device, Copy<&Table::copy_to_device>);
  Replace(layer.copy_to_host, Copy<&Table::copy_to_host>);
  Replace(layer.copy_on_device, Copy<&Table::copy_on_device>);
  Replace(layer.launch_program, Launch<&Table::launch_program>);
  Replace(layer.launch_kernel, Launch<&Table::launch_kernel>);
  FailOnceLost<&Table::allocate_pinned, &Table::create_stream, &Table::query_stream, &Table::synchronize_stream,
               &Table::create_event, &Table::record_event, &Table::arm_event, &Table::wait_event, &Table::query_event,
               &Table::synchronize_event, &Table::event_time, &Table::load_program, &Table::prepare_kernel>(layer);
  return layer;
}

bool InjectFault(const std::string& kind, int64_t skipped) {
  if (!injector) {
    throw Error(Error::kRuntime, "Injecting faults needs _NPUKIT_FAULTS=1, and a driver that is open.");
  }
  const std::lock_guard lock(injector->mutex);
  const bool last_has_happened = injector->calls_left < 0;
  injector->kind = kind;
  injector->calls_left = skipped;
  return last_has_happened;
}

}  // namespace npukit::runtime

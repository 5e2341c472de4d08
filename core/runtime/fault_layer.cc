#include "core/runtime/fault_layer.h"

#include <mutex>
#include <utility>

#include "core/runtime/observer.h"

namespace npukit::runtime {
namespace {

constexpr npukit_status kFailed = {NPUKIT_OUT_OF_MEMORY, "an injected fault"},
                        kLost = {NPUKIT_DEVICE_LOST, "the device is lost"};

struct State final : Observer {
  bool IsDue(std::string_view met) {
    std::lock_guard lock(mutex);
    return met == kind && skipped-- == 0;
  }

  void Allocating(uint64_t) override {
    if (IsDue("block")) throw Error(Error::kOutOfMemory, "NPU out of memory: an injected fault");
  }

  npukit_driver below;
  std::atomic<bool> lost{false};
  std::atomic<uint64_t> failed_launch{0};
  std::mutex mutex;
  std::string kind;
  int64_t skipped = 0;
};

State* state;

template <auto kEntry, class... Args>
npukit_status UnlessLost(Args... args) {
  return state->lost ? kLost : (state->below.*kEntry)(args...);
}

template <auto kEntry, class... Args>
npukit_status Copy(Args... args) {
  if (state->IsDue("device")) state->lost = true;
  return state->IsDue("copy") ? kFailed : UnlessLost<kEntry>(args...);
}

template <auto kEntry, class Handle, class Arguments>
npukit_status Launch(npukit_stream* stream, Handle* handle, const Arguments* launch) {
  if (state->IsDue("device")) state->lost = true;
  if (state->IsDue("queued launch")) return state->failed_launch = launch->id, npukit_status{};
  return state->IsDue("launch") ? kFailed : UnlessLost<kEntry>(stream, handle, launch);
}

npukit_status Allocate(uint32_t device, uint64_t size, npukit_allocation** allocation, void** address) {
  return state->IsDue("segment") ? kFailed : UnlessLost<&npukit_driver::allocate>(device, size, allocation, address);
}

npukit_status TakeFault(uint32_t device, npukit_fault* fault) {
  const npukit_status status = UnlessLost<&npukit_driver::take_fault>(device, fault);
  if (const uint64_t id = state->failed_launch.exchange(0)) *fault = {NPUKIT_FAULT_FAILED, 0, id, kFailed.code, 0};
  return status;
}

}  // namespace

npukit_driver WithFaults(const npukit_driver& below) {
  (state = new State)->below = below;
  Watch(Seat::kFaults, *state);
  npukit_driver layer = below;
#define WRAP(entry, by) \
  if (below.entry) layer.entry = by<&npukit_driver::entry>;
  // clang-format off
  WRAP(copy_to_device, Copy) WRAP(copy_to_host, Copy) WRAP(copy_on_device, Copy)
  WRAP(launch_program, Launch) WRAP(launch_kernel, Launch)
  WRAP(allocate_pinned, UnlessLost) WRAP(create_stream, UnlessLost) WRAP(query_stream, UnlessLost)
  WRAP(synchronize_stream, UnlessLost) WRAP(create_event, UnlessLost) WRAP(record_event, UnlessLost)
  WRAP(arm_event, UnlessLost) WRAP(wait_event, UnlessLost) WRAP(query_event, UnlessLost)
  WRAP(synchronize_event, UnlessLost) WRAP(event_time, UnlessLost) WRAP(load_program, UnlessLost)
  WRAP(prepare_kernel, UnlessLost)
  // clang-format on
#undef WRAP
                          layer.allocate = Allocate;
  if (below.take_fault) layer.take_fault = TakeFault;
  return layer;
}

bool InjectFault(const std::string& kind, int64_t skipped) {
  if (!state) throw Error(Error::kRuntime, "Injecting faults needs _NPUKIT_FAULTS=1, and a driver that is open.");
  std::lock_guard lock(state->mutex);
  state->kind = kind;
  return std::exchange(state->skipped, skipped) < 0;
}

}  // namespace npukit::runtime

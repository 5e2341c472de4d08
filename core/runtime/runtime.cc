#include "core/runtime/runtime.h"

#include <pthread.h>
#include <unistd.h>

#include <numeric>

#include "core/runtime/delay.h"
#include "core/runtime/device.h"
#include "core/runtime/driver_library.h"
#include "core/runtime/exit.h"
#include "core/runtime/fault_layer.h"
#include "core/runtime/pinned_allocator.h"
#include "core/runtime/profile_layer.h"
#include "core/runtime/report.h"
#include "core/runtime/sanitizer.h"

namespace npukit::runtime {
namespace {

enum class Stage { kClosed, kOpen, kRunning, kForked, kShutDown };

struct State {
  std::function<Settings()> source;
  std::mutex mutex;
  Settings settings;
  npukit_driver driver;
  std::vector<std::unique_ptr<Device>> devices;
  PinnedAllocator pinned{driver};
};

// Never destroyed: tensors are freed after static destructors have run.
State& state = *new State;
std::atomic<Stage> stage{Stage::kClosed};

std::vector<uint32_t> VisibleOrdinals(const Settings& settings, uint32_t count) {
  std::vector<uint32_t> all(std::min<uint32_t>(count, kMaxDevices));
  std::iota(all.begin(), all.end(), 0);
  for (const uint32_t ordinal : settings.visible_devices.value_or(all)) {
    if (ordinal < count) continue;
    throw Error(Error::kValue, "NPUKIT_VISIBLE_DEVICES has " + std::to_string(ordinal) + ", but the driver has " +
                                   std::to_string(count) + " devices. Choose numbers below that.");
  }
  return settings.visible_devices.value_or(all);
}

void Open() {
  if (stage != Stage::kClosed) return;
  if (!state.source) throw Error(Error::kNoDriver, "npukit has no settings: import npukit first.");
  const Settings settings = state.source();
  CurrentFallbackPolicy();
  std::lock_guard lock(state.mutex);
  if (stage != Stage::kClosed) return;
  state.driver = LoadDriver(settings.driver);
  if (!settings.profile.name.empty()) state.driver = WithProfile(state.driver, settings.profile);
  if (settings.injects_faults) state.driver = WithFaults(state.driver);
  const npukit_options options = {
      sizeof options, settings.devices, settings.threads, 0, settings.cores.data(), uint32_t(settings.cores.size()), 0};
  uint32_t count = 0;
  if (const npukit_status status = state.driver.open(&options, &count); status.code != NPUKIT_OK) {
    throw Error(Error::kNoDriver,
                "The npu driver " + settings.driver + " failed to open: " + (status.message ? status.message : ""));
  }
  std::vector<std::unique_ptr<Device>> devices;
  for (const uint32_t ordinal : VisibleOrdinals(settings, count)) {
    devices.push_back(std::make_unique<Device>(state.driver, devices.size(), ordinal, settings.launch_blocking));
  }
  state.devices = std::move(devices);
  state.settings = settings;
  if (settings.sanitizer) StartSanitizer();
  if (settings.report) StartReport();
  stage = Stage::kOpen;
}

Device& CheckedDevice(int index) {
  if (index >= 0 && index < std::ssize(state.devices)) return *state.devices[index];
  const char* variable = state.settings.visible_devices ? "NPUKIT_VISIBLE_DEVICES" : "NPUKIT_DEVICES";
  throw Error(Error::kRuntime, "npu error: invalid device ordinal. There is no npu:" + std::to_string(index) +
                                   ", as the device count is " + std::to_string(state.devices.size()) + ". " +
                                   variable + " sets it.");
}

}  // namespace

void SetSettingsSource(std::function<Settings()> source) { state.source = std::move(source); }

int DeviceCount() {
  Open();
  return state.devices.size();
}

const npukit_driver& Driver() {
  Open();
  return state.driver;
}

const Settings& CurrentSettings() {
  Open();
  return state.settings;
}

const npukit_device_info& DeviceInfo(int index) {
  Open();
  return CheckedDevice(index).info;
}

void Start() {
  if (stage == Stage::kRunning) return;
  Open();
  if (Stage expected = Stage::kOpen; stage.compare_exchange_strong(expected, Stage::kRunning)) {
    pthread_atfork(nullptr, nullptr, [] { stage = Stage::kForked, taken_seats = 0; });
  }
  if (stage == Stage::kForked) {
    throw Error(Error::kRuntime,
                "Cannot re-initialize NPU in forked subprocess. To use npu with multiprocessing, you must use the "
                "'spawn' start method, or fork before the device is first used.");
  }
  if (stage == Stage::kShutDown) throw Error(Error::kRuntime, "npu cannot be used while the process is exiting.");
}

Device& GetDevice(int index) {
  Start();
  return CheckedDevice(index);
}

PinnedAllocator& Pinned() {
  Start();
  return state.pinned;
}

bool IsRunning() { return stage == Stage::kRunning; }
bool IsForkedChild() { return stage == Stage::kForked; }

void Shutdown() {
  if (stage != Stage::kOpen && stage != Stage::kRunning) return;
  stage = Stage::kShutDown;
  StopDelays();
  state.driver.close();
}

void ParkIfExiting() {
  while (stage == Stage::kShutDown) pause();
}

int& CurrentDeviceIndex() {
  thread_local int index = 0;
  return index;
}

int& CurrentStreamId(int device_index) {
  thread_local int ids[kMaxDevices] = {};
  return ids[device_index];
}

}  // namespace npukit::runtime

#include "core/runtime/device/process.h"

#include <pthread.h>
#include <unistd.h>

#include <numeric>

#include "core/runtime/device/delay.h"
#include "core/runtime/device/device.h"
#include "core/runtime/device/driver_library.h"
#include "core/runtime/device/fallback_policy.h"

namespace npukit::runtime {
namespace {

enum class Stage { kClosed, kOpen, kRunning, kForked, kShutDown };

struct Process {
  std::function<Settings()> read_settings;
  Instrumenter instrument = nullptr;
  std::mutex mutex;
  Settings settings;
  npukit_driver driver{};
  std::vector<std::unique_ptr<Device>> devices;
};

// Never destroyed: tensors are freed after static destructors have run.
Process& process = *new Process;
std::atomic<Stage> stage{Stage::kClosed};

std::vector<uint32_t> VisibleOrdinals(const Settings& settings, uint32_t count) {
  if (!settings.visible_devices) {
    std::vector<uint32_t> all(std::min<uint32_t>(count, kMaxDevices));
    std::iota(all.begin(), all.end(), 0);
    return all;
  }
  for (const uint32_t ordinal : *settings.visible_devices) {
    if (ordinal >= count) {
      throw Error(Error::kValue, "NPUKIT_VISIBLE_DEVICES has " + std::to_string(ordinal) + ", but the driver has " +
                                     std::to_string(count) + " devices. Choose numbers below that.");
    }
  }
  return *settings.visible_devices;
}

// Gives the number of its devices.
uint32_t OpenDriver(const npukit_driver& driver, const Settings& settings) {
  npukit_options options{};
  options.struct_size = sizeof options;
  options.devices = settings.devices;
  options.threads = settings.threads;
  options.cores = settings.cores.data();
  options.core_count = settings.cores.size();
  uint32_t count = 0;
  const npukit_status status = driver.open(&options, &count);
  if (status.code != NPUKIT_OK) {
    const std::string cause = status.message ? status.message : "";
    throw Error(Error::kNoDriver, "The npu driver " + settings.driver + " failed to open: " + cause);
  }
  return count;
}

void Open() {
  if (stage != Stage::kClosed) {
    return;
  }
  if (!process.read_settings) {
    throw Error(Error::kNoDriver, "npukit has no settings: import npukit first.");
  }
  const Settings settings = process.read_settings();
  CurrentFallbackPolicy();  // Throws for a bad value.

  const std::lock_guard lock(process.mutex);
  if (stage != Stage::kClosed) {
    return;
  }
  process.driver = process.instrument(LoadDriver(settings.driver), settings);
  const uint32_t count = OpenDriver(process.driver, settings);
  std::vector<std::unique_ptr<Device>> devices;
  for (const uint32_t ordinal : VisibleOrdinals(settings, count)) {
    devices.push_back(std::make_unique<Device>(process.driver, devices.size(), ordinal, settings.launch_blocking));
  }
  process.devices = std::move(devices);
  process.settings = settings;
  stage = Stage::kOpen;
}

void EnterForkedChild() {
  stage = Stage::kForked;
  stream_observers.Clear();
}

Device& CheckedDevice(int index) {
  if (index >= 0 && index < std::ssize(process.devices)) {
    return *process.devices[index];
  }
  const char* variable = process.settings.visible_devices ? "NPUKIT_VISIBLE_DEVICES" : "NPUKIT_DEVICES";
  throw Error(Error::kRuntime, "npu error: invalid device ordinal. There is no npu:" + std::to_string(index) +
                                   ", as the device count is " + std::to_string(process.devices.size()) + ". " +
                                   variable + " sets it.");
}

}  // namespace

void Configure(std::function<Settings()> read_settings, Instrumenter instrument) {
  process.read_settings = std::move(read_settings);
  process.instrument = instrument;
}

int DeviceCount() {
  Open();
  return int(process.devices.size());
}

const npukit_driver& Driver() {
  Open();
  return process.driver;
}

const Settings& CurrentSettings() {
  Open();
  return process.settings;
}

const npukit_device_info& DeviceInfo(int index) {
  Open();
  return CheckedDevice(index).info;
}

void Start() {
  if (stage == Stage::kRunning) {
    return;
  }
  Open();
  Stage expected = Stage::kOpen;
  if (stage.compare_exchange_strong(expected, Stage::kRunning)) {
    pthread_atfork(nullptr, nullptr, EnterForkedChild);
  }
  if (stage == Stage::kForked) {
    throw Error(Error::kRuntime,
                "Cannot re-initialize NPU in forked subprocess. To use npu with multiprocessing, you must use the "
                "'spawn' start method, or fork before the device is first used.");
  }
  if (stage == Stage::kShutDown) {
    throw Error(Error::kRuntime, "npu cannot be used while the process is exiting.");
  }
}

Device& GetDevice(int index) {
  Start();
  return CheckedDevice(index);
}

bool IsRunning() { return stage == Stage::kRunning; }

bool IsForkedChild() { return stage == Stage::kForked; }

void Shutdown() {
  if (stage != Stage::kOpen && stage != Stage::kRunning) {
    return;
  }
  stage = Stage::kShutDown;
  StopDelays();
  process.driver.close();
}

void ParkIfExiting() {
  while (stage == Stage::kShutDown) {
    pause();
  }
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

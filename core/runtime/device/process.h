// The life of the runtime in a process: opened, started, and then forked from or shut down.
#pragma once

#include <functional>

#include "core/runtime/device/error.h"
#include "core/runtime/device/settings.h"

namespace npukit::runtime {

class Device;

// Puts in the layers and observers that the settings ask for, and gives the table to use.
using Instrumenter = npukit_driver (*)(const npukit_driver& driver, const Settings& settings);

// `read_settings` is called, with no lock held, at each try to open the driver.
NPUKIT_API void Configure(std::function<Settings()> read_settings, Instrumenter instrument);

// These open the driver. That starts no thread, so the process can still fork. After a failure, the next call tries
// again.
NPUKIT_API int DeviceCount();
NPUKIT_API const npukit_driver& Driver();
NPUKIT_API const Settings& CurrentSettings();
NPUKIT_API const npukit_device_info& DeviceInfo(int index);

// These open the driver and mark it as used: from now on, a forked child cannot use it.
NPUKIT_API void Start();
NPUKIT_API Device& GetDevice(int index);

NPUKIT_API bool IsRunning();
NPUKIT_API bool IsForkedChild();

// Drops queued work and stops all threads. Memory that is freed afterwards is left to the exit.
NPUKIT_API void Shutdown();

// Never returns once the runtime has shut down. Only a daemon thread can be in a call by then, and if it went back
// to Python, which is gone, it would abort the process.
void ParkIfExiting();

// Each thread has a current device, and a current stream on each device.
NPUKIT_API int& CurrentDeviceIndex();
NPUKIT_API int& CurrentStreamId(int device_index);

}  // namespace npukit::runtime

// The life of the runtime in a process: opened, started, and then forked from or shut down.
#pragma once

#include <functional>

#include "core/runtime/error.h"
#include "core/runtime/settings.h"

namespace npukit::runtime {

class Device;
class PinnedAllocator;

// Says where the settings come from. It is asked, with no lock held, at each try to open the driver.
NPUKIT_API void SetSettingsSource(std::function<Settings()> source);

// Opens the driver. That starts no thread, so the process can still fork. After a failure, the next call tries again.
NPUKIT_API int DeviceCount();
NPUKIT_API const npukit_driver& Driver();
NPUKIT_API const Settings& CurrentSettings();
NPUKIT_API const npukit_device_info& DeviceInfo(int index);

// Opens the driver and marks it as used: from now on, a forked child cannot use it.
NPUKIT_API void Start();
NPUKIT_API Device& GetDevice(int index);
NPUKIT_API PinnedAllocator& Pinned();

NPUKIT_API bool IsRunning();
NPUKIT_API bool IsForkedChild();

// Drops queued work and stops all threads. Memory that is freed afterwards is left to the exit.
NPUKIT_API void Shutdown();

// Each thread has a current device, and a current stream on each device.
NPUKIT_API int& CurrentDeviceIndex();
NPUKIT_API int& CurrentStreamId(int device_index);

}  // namespace npukit::runtime

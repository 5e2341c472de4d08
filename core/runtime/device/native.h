// What the device's own software, such as CUDA, calls a device, its memory and its streams. driver.h has the terms.
#pragma once

#include <optional>

#include "core/runtime/device/device.h"

namespace npukit::runtime {

// As DLPack numbers it.
struct NativeDevice {
  bool operator==(const NativeDevice&) const = default;

  int32_t type = 0;
  int32_t id = 0;
};

// These throw if the driver lacks the extension.
NPUKIT_API const npukit_native_handles& NativeHandlesOf(const Device& device);
NPUKIT_API NativeDevice NativeDeviceOf(const Device& device);
NPUKIT_API uint64_t NativeAddressOf(const Device& device, npukit_allocation* allocation);

// Null if the driver has no native streams.
NPUKIT_API std::optional<uint64_t> NativeStreamOf(const Stream& stream);

// Later work on the one waits for what the other has been given so far. If that software has no streams, its work is
// the host's: the first does nothing, and the second waits on the host.
NPUKIT_API void WaitForNative(Stream& stream, uint64_t native);
NPUKIT_API void MakeNativeWait(Stream& stream, uint64_t native);

}  // namespace npukit::runtime

#pragma once

#include "core/drivers/opencl/device.h"

namespace npukit::opencl {

// Host memory for copies of any device. It is a mapped buffer, which platforms lock, of a device that is in use. Before
// any is, it is ordinary memory, since the driver cannot know which devices are hidden.
std::shared_ptr<void> NewPinnedMemory(const std::deque<Device>& devices, uint64_t size);

}  // namespace npukit::opencl

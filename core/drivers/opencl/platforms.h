#pragma once

#include <vector>

#include "core/drivers/opencl/api.h"

namespace npukit::opencl {

// The GPUs of one platform, or all of its devices if it has no GPU. NPUKIT_OPENCL_PLATFORM gives the platform's number
// or a part of its name. Without that, it is the first with a GPU, or else the first with any device.
std::vector<cl_device_id> ChooseDevices();

}  // namespace npukit::opencl

#pragma once

#include "core/drivers/opencl/device.h"

namespace npukit::opencl {

// The kernel "run" of this source. Binaries are kept in $NPUKIT_CACHE/opencl, if that can be written. Source that the
// device's compiler refuses is a failure, with the build log: decline what the device lacks before this.
Owned<cl_kernel> Compile(const Device& device, const std::string& source);

}  // namespace npukit::opencl

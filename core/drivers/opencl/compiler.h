#pragma once

#include "core/drivers/opencl/device.h"

namespace npukit::opencl {

// The kernel `name` of this source. Binaries are kept in $NPUKIT_CACHE/opencl, if that can be written. Source that the
// device's compiler refuses is a failure, with the build log: decline what the device lacks before this.
Owned<cl_kernel> Compile(const Device& device, const std::string& source, const std::string& name);

}  // namespace npukit::opencl

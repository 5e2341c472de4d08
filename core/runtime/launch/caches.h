// What each device's driver has made of programs and named kernels. A program is known by its instructions and a plan
// by its request, so callers keep no keys.
#pragma once

#include "core/runtime/device/device.h"

namespace npukit::runtime {

// `op` names the program for the driver, and in the message if it is malformed.
std::shared_ptr<const LoadedProgram> LoadProgram(Device& device, const Name& op, const npukit_program& program);

// The same, at less cost if it is what this thread last loaded for the op. Valid until this thread's next call.
const LoadedProgram& LoadProgramAgain(Device& device, const Name& op, const npukit_program& program);

// Null if the device lacks the kernel.
NPUKIT_API std::shared_ptr<const Plan> PrepareKernel(Device& device, const npukit_kernel& kernel);

NPUKIT_API size_t CountCachedPrograms(Device& device);
NPUKIT_API size_t CountCachedPlans(Device& device);

}  // namespace npukit::runtime

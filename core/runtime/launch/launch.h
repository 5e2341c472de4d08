// Turns programs and plans into commands, and finds another way for a program that the driver declines.
#pragma once

#include "core/runtime/launch/caches.h"

namespace npukit::runtime {

// A program that the driver declines is split. Throws Declined if that cannot be done either. Returns whether the
// result is deterministic. The launch needs no id.
NPUKIT_API bool LaunchProgram(Stream& stream, Op op, const npukit_program& program, const npukit_launch& launch,
                              std::span<const RandomTag> random_tags = {});

// The same, for a command that is a ProgramLaunch.
bool SubmitOrSplit(Stream& stream, Command command);

// Supplies the workspace.
NPUKIT_API void LaunchKernel(Stream& stream, Op op, const Plan& plan, std::span<const npukit_buffer> buffers,
                             std::span<const npukit_scalar> scalars, std::span<const RandomTag> random_tags = {});

}  // namespace npukit::runtime

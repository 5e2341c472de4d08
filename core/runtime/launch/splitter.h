// Runs a program that the driver has declined as single instructions, for a chip that has only a library of kernels.
//
// Each value gets a dense buffer, so arithmetic reaches the driver as loads, one instruction and a store, all
// contiguous. Accesses in other layouts become programs of their own. If those are declined too, they are the driver's
// plain copies, or else run on the reference interpreter, which counts as a fallback.
#pragma once

#include "core/runtime/device/stream.h"

namespace npukit::runtime {

// Both take a command that is a ProgramLaunch.

// Throws Declined if the op may fall back, and the driver lacks some of the arithmetic or the values are too large.
void CheckSplits(Device& device, const Command& command);

// Returns whether the result is deterministic.
bool LaunchSplit(Stream& stream, const Command& command);

}  // namespace npukit::runtime

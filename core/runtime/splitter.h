// Runs a program that the driver has declined as single instructions, for a chip that has only a library of kernels.
//
// Each value gets a dense buffer, so arithmetic reaches the driver as loads, one instruction and a store, all
// contiguous. Accesses in other layouts become programs of their own. If those are declined too, they are the driver's
// plain copies, or else run on the reference interpreter, which counts as a fallback.
#pragma once

#include "core/runtime/launcher.h"

namespace npukit::runtime {

// Throws Declined if the driver lacks some of the arithmetic, or the values would be too large.
void CheckSplits(Device& device, const Name& op, const npukit_program& program, const npukit_launch& launch);

// Returns whether the result is deterministic.
bool LaunchSplit(Stream& stream, Name& op, const npukit_program& program, const npukit_launch& launch);

// For an op that has no CPU kernel: while one lives, this thread's missing arithmetic goes to the interpreter too.
class NPUKIT_API MustFinish {
 public:
  MustFinish();
  ~MustFinish();
};

}  // namespace npukit::runtime

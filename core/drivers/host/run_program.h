#pragma once

#include "core/drivers/host/layout.h"
#include "core/drivers/host/pool.h"
#include "core/drivers/host/schedule.h"

namespace npukit::host {

// The work of a launch, in simple instructions on one element. A core does about ten a nanosecond.
double CostOf(const ScheduledProgram& program, const npukit_launch& launch);

// Shares a verified launch among the pool's threads. Returns a fault, if there was one.
npukit_fault RunProgram(Pool& pool, const ScheduledProgram& program, const npukit_launch& launch);
// The same, with the layout of the launch.
npukit_fault RunProgram(Pool& pool, const ScheduledProgram& program, const Layout& layout, const npukit_launch& launch);

}  // namespace npukit::host

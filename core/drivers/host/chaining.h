#pragma once

#include "core/drivers/host/schedule.h"

namespace npukit::host {

// Puts the members of each chain side by side, and marks how each value is used. The steps still name `values` values.
void FormChains(Schedule& schedule, size_t values);
// Makes those chains, once the steps name registers.
void MakeChains(Schedule& schedule);

}  // namespace npukit::host

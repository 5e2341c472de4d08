#pragma once

#include "core/drivers/host/schedule.h"

namespace npukit::host {

// Brings links together into chains, in a schedule whose steps each define one of `values` values of their own.
void FormChains(Schedule& schedule, size_t values);

}  // namespace npukit::host

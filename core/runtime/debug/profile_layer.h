#pragma once

#include "core/abi/driver.h"
#include "core/runtime/device/settings.h"

namespace npukit::runtime {

// A layer is a driver table that forwards to another, so it works on every driver, and costs nothing when it is left
// out. This one makes the device look like the profile's chip. A process has one.
npukit_driver WithProfile(const npukit_driver& below, const Profile& profile);

}  // namespace npukit::runtime

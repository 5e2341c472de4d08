#pragma once

#include "core/abi/driver.h"

namespace npukit::runtime {

// A rough estimate of a named kernel's work, in simple instructions on one element. It bounds a stream's backlog.
double CostOf(const npukit_kernel& kernel);

}  // namespace npukit::runtime

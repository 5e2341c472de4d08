#pragma once

#include "core/drivers/cuda/plan.h"

namespace npukit::cuda {

// The named kernel "sort".
std::unique_ptr<Plan> PlanSort(const Device& device, const npukit_kernel& kernel);

}  // namespace npukit::cuda

#pragma once

#include "core/drivers/cuda/plan.h"

namespace npukit::cuda {

// The named kernel "matmul", by cuBLASLt.
std::unique_ptr<Plan> PlanMatmul(const Device& device, const npukit_kernel& kernel);

}  // namespace npukit::cuda

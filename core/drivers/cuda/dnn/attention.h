// Attention and its gradients, through cuDNN.
#pragma once

#include "core/drivers/cuda/plan.h"

namespace npukit::cuda {

std::unique_ptr<Plan> PlanAttention(const Device& device, const npukit_kernel& kernel);
std::unique_ptr<Plan> PlanAttentionBackward(const Device& device, const npukit_kernel& kernel);
std::unique_ptr<Plan> PlanAttentionV2(const Device& device, const npukit_kernel& kernel);
std::unique_ptr<Plan> PlanAttentionBackwardV2(const Device& device, const npukit_kernel& kernel);

}  // namespace npukit::cuda

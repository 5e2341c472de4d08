// Convolution and its gradients, through cuDNN.
#pragma once

#include "core/drivers/cuda/plan.h"

namespace npukit::cuda {

std::unique_ptr<Plan> PlanConvolution(const Device& device, const npukit_kernel& kernel);
std::unique_ptr<Plan> PlanConvolutionWithEpilogue(const Device& device, const npukit_kernel& kernel);
std::unique_ptr<Plan> PlanConvolutionBackwardInput(const Device& device, const npukit_kernel& kernel);
std::unique_ptr<Plan> PlanConvolutionBackwardWeight(const Device& device, const npukit_kernel& kernel);

}  // namespace npukit::cuda

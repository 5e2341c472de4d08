// Attention whose number of keys comes with each launch, as in decoding with a growing cache. cuDNN would have to
// compile for each length, or else read past the last key, so this is the driver's own kernel.
#pragma once

#include "core/drivers/cuda/dnn/attention_problem.h"
#include "core/drivers/cuda/plan.h"

namespace npukit::cuda::dnn {

std::unique_ptr<Plan> PlanDecoding(const Device& device, const kit::Signature& signature,
                                   const AttentionProblem& problem);

}  // namespace npukit::cuda::dnn

// What cuDNN's fused attention cannot do. Its heuristics accept some of this, and would then give wrong results.
#pragma once

#include "core/drivers/cuda/dnn/attention_problem.h"

namespace npukit::cuda::dnn {

void DeclineBeyondCudnn(const Device& device, const AttentionProblem& problem);

}  // namespace npukit::cuda::dnn

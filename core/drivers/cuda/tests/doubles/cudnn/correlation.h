// A convolution or one of its gradients, on dense arrays.
#pragma once

#include <array>

#include "core/drivers/cuda/tests/doubles/cudnn/graph.h"

namespace npukit::cuda::doubles::cudnn {

using Values = std::vector<double>;  // In row-major order.

// `arrays` is by ConvolutionRole. It adds to the one that is the operation's result.
void Correlate(const Operation& operation, std::array<Values, 3>& arrays);

}  // namespace npukit::cuda::doubles::cudnn

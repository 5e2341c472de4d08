// The convolution kernels against their definition, in double.
#pragma once

#include "core/conformance/operands.h"

namespace npukit::conformance {

void CheckConvolution(Case& c);
void CheckConvolutionWithEpilogue(Case& c);
void CheckConvolutionBackwardInput(Case& c);
void CheckConvolutionBackwardWeight(Case& c);

}  // namespace npukit::conformance

#pragma once

#include "core/aten/device/generator.h"
#include "core/aten/ops/prelude.h"

namespace npukit::aten {

// A kernel over the elements of a tensor, with random numbers that depend on each element's logical index alone.
class Random : public Kernel {
 public:
  Random(const Tensor& tensor, const OptionalGenerator& generator);

  // Each call gives new bits, and a kernel may draw kOffsetsPerOp words in all. A FLOAT64 takes two.
  Value Word();
  Value DoubleWord();
  // In [0, 1), with as many digits as `dtype` has.
  Value Uniform(DType dtype);
  // In (0, 1), so that its logarithm is finite and not 0.
  Value OpenUniform(DType type);
  Value Normal(DType type);

 private:
  Value seed_, index_;
  runtime::RandomState state_;
  int drawn_ = 0;
};

}  // namespace npukit::aten

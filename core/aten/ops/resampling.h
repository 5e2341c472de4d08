// Linear maps that act on one dimension at a time: interpolation, average pooling and padding. Each is a small table
// for each dimension, so one kernel serves them all, and its transpose serves their gradients.
#pragma once

#include <functional>

#include "core/aten/ops/common.h"

namespace npukit::aten {

struct Tap {
  int64_t position;
  double weight = 1;
};

// The inputs that make up one output, along spatial dimension `d`, which has `from` inputs and `to` outputs.
using Taps = std::function<std::vector<Tap>(int d, int64_t from, int64_t to, int64_t output)>;

// Over the last `spatial` dimensions.
void Resample(const Tensor& input, int spatial, const Taps& taps, const Tensor& out);
void ResampleBackward(const Tensor& grad, int spatial, const Taps& taps, const Tensor& grad_input);

// Like `tensor`, in its memory format, but with other last sizes.
Tensor NewSpatial(const Tensor& tensor, IntArrayRef spatial);

}  // namespace npukit::aten

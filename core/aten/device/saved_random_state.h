// The seed and offset that attention's forward pass leaves for its backward pass. Torch wants two int64 CPU tensors.
#pragma once

#include <ATen/core/Tensor.h>

#include "core/runtime/device/random_state.h"

namespace npukit::aten {

struct SavedRandomState {
  at::Tensor seed;
  at::Tensor offset;
};

// A state from a capture is saved as a reference to its source, in a pair of numbers that no generator gives.
SavedRandomState Save(const runtime::RandomState& state, c10::DeviceIndex device);
runtime::RandomState Restore(const SavedRandomState& saved);

}  // namespace npukit::aten

// The seed and offset that attention's forward pass leaves for its backward pass. Torch wants two int64 CPU tensors.
#pragma once

#include <ATen/core/Tensor.h>

#include "core/runtime/device/random_state.h"

namespace npukit::aten {

struct SavedRandomState {
  at::Tensor seed;
  at::Tensor offset;
};

// A generator's offsets are multiples of 4. Attention adds this to the one that it saves if the driver made its own
// mask for dropout, which only that driver's kernel can make again.
inline constexpr int64_t kOwnMaskMark = 2;

// A state from a capture is saved as a reference to its source, in a pair of numbers that no generator gives.
SavedRandomState Save(const runtime::RandomState& state, c10::DeviceIndex device);
runtime::RandomState Restore(const SavedRandomState& saved);

}  // namespace npukit::aten

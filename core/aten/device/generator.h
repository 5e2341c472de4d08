// Random number generators: a Philox seed, and an offset that each op moves on.
#pragma once

#include <ATen/core/Generator.h>

#include "core/runtime/device/random_state.h"

namespace npukit::aten {

at::Generator NewGenerator(c10::DeviceIndex device);
const at::Generator& DefaultGenerator(c10::DeviceIndex device);
void SeedAll(uint64_t seed);

// An op may use this many offsets, from the one that it is given. CUDA's generators move in fours too.
inline constexpr int kOffsetsPerOp = 4;

// Takes an op's share from the generator, or from the device's own if there is none. During a capture the numbers are
// not known yet, so a launch takes them as tagged scalars.
runtime::RandomState Reserve(const std::optional<at::Generator>& generator, c10::Device device, int64_t ops = 1);

}  // namespace npukit::aten

#pragma once

#include <string>

#include "core/drivers/cuda/device.h"

namespace npukit::cuda {

// Its module is never unloaded, so queued launches and graphs need not own it.
struct Kernel {
  CUfunction function = nullptr;
  int most_threads = 0;  // In a block, given its registers and launch bounds.
};

// Fails, and says what to install, if NVRTC cannot be opened.
void LoadCompiler();

// The `extern "C" __global__` function `name` of this CUDA C++17 source, which can include no header. Products and sums
// are not fused, and the math is exact. A launch may give it as much dynamic shared memory as the device allows.
//
// A source is compiled once for all of its kernels, and kept in $NPUKIT_CACHE/cuda if that can be written. Source that
// NVRTC refuses is a failure, with the log.
Kernel Compile(const Device& device, const std::string& source, const std::string& name);

}  // namespace npukit::cuda

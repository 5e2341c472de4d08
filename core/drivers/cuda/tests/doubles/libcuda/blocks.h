// Runs a kernel on the CPU: one block at a time, with its threads as fibers.
#pragma once

#include <cuda.h>

#include "core/drivers/cuda/tests/doubles/machine.h"

namespace npukit::cuda::doubles {

struct Grid {
  ModuleInfo* module;
  const KernelInfo* kernel;
  Triple size;
  Triple block_size;
  unsigned dynamic_shared_bytes;
  void** arguments;
};

struct Outcome {
  CUresult result = CUDA_SUCCESS;
  const char* cause = "";
  int line = 0;  // In the source, if it is known.
  Triple block{};
  Triple thread{};
};

// Only one thread may ever call it.
Outcome RunGrid(const Grid& grid);

}  // namespace npukit::cuda::doubles

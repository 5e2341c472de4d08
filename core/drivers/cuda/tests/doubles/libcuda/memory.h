// Device memory lies between pages that nothing may touch. If the CPU has protection keys, only the thread that does
// the streams' work may touch the memory itself.
#pragma once

#include "core/drivers/cuda/tests/doubles/libcuda/state.h"

namespace npukit::cuda::doubles {

// Lets this thread touch device memory.
void OpenDeviceMemory();

// The context that has the whole range in one allocation, or null.
CUcontext OwnerOf(CUdeviceptr address, size_t size);

}  // namespace npukit::cuda::doubles

// Memory and streams of other software that uses CUDA, such as torch.cuda.
#pragma once

#include "core/drivers/cuda/stream.h"

namespace npukit::cuda {

// An allocation that starts at the last multiple of kAlignment up to `address`. Fails unless the device has the range.
std::unique_ptr<npukit_allocation> ImportMemory(const Device& device, CUdeviceptr address, uint64_t size);

// `native` is a CUstream, or one of CUDA's numbers for a default stream, which are DLPack's too.
void WaitForNative(Stream& stream, uint64_t native);
// Blocks while `stream` is held back, since the GPU must not wait for the host.
void MakeNativeWait(Stream& stream, uint64_t native);

}  // namespace npukit::cuda

#include "core/drivers/cuda/tests/doubles/hooks.h"

#include "core/drivers/cuda/tests/doubles/libcuda/graphs.h"
#include "core/drivers/cuda/tests/doubles/libcuda/memory.h"

namespace npukit::cuda::doubles {
namespace {

CUresult EnqueueWork(CUstream stream, std::function<void()> work) {
  return Call("Enqueue", [&] { Submit(stream, KernelLaunch(std::move(work))); });
}

bool ThreadHasContext() { return ContextOfThread() != nullptr; }

bool ContextHasRange(const void* address, size_t size) {
  const std::lock_guard lock(StateMutex());
  return ThreadHasContext() && OwnerOf(CUdeviceptr(address), size) == ContextOfThread();
}

bool StreamIsCapturing(CUstream stream) {
  bool is_capturing = false;
  Call("IsCapturing", [&] { is_capturing = StreamOf(stream).capture != nullptr; });
  return is_capturing;
}

}  // namespace

extern "C" const Hooks npukit_cuda_double_hooks = {EnqueueWork, ContextHasRange, ThreadHasContext, StreamIsCapturing,
                                                   CallsOf};

}  // namespace npukit::cuda::doubles

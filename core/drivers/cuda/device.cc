#include "core/drivers/cuda/device.h"

#include "core/drivers/cuda/memory.h"

namespace npukit::cuda {

Device::Device(uint32_t index) : index(index) {
  Check(cu.DeviceGet(&handle, int(index)), "find a device");
  const auto ask = [&](CUdevice_attribute attribute) {
    int value = 0;
    Check(cu.DeviceGetAttribute(&value, attribute, handle), "describe a device");
    return value;
  };
  compute_capability =
      10 * ask(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR) + ask(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR);
  multiprocessors = ask(CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT);
  threads_per_multiprocessor = ask(CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_MULTIPROCESSOR);
  shared_bytes_per_block = ask(CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN);

  size_t total_memory = 0;
  Check(cu.DeviceTotalMem(&total_memory, handle), "describe a device");
  Check(cu.DeviceGetName(info.name, sizeof info.name - 1, handle), "describe a device");
  info.struct_size = sizeof info;
  info.compute_units = multiprocessors;
  info.total_memory = total_memory;
  info.largest_allocation = total_memory;
  info.alignment = kAlignment;
  info.dtypes = (1U << (NPUKIT_FLOAT64 + 1)) - 1;
  info.wants_alignments = 1;
}

CUcontext Device::context() const {
  if (CUcontext existing = context_) [[likely]] {
    return existing;
  }
  RefuseForkedChild();
  const std::lock_guard lock(mutex_);
  if (!context_) {
    CUcontext primary = nullptr;
    Check(cu.DevicePrimaryCtxRetain(&primary, handle), "create a context");
    context_ = primary;
  }
  return context_;
}

ContextScope::ContextScope(const Device& device) { Check(Enter(device.context()), "make a context current"); }

ContextScope::ContextScope(const Device& device, std::nothrow_t) noexcept {
  if (device.has_context()) {
    Enter(device.context());
  }
}

ContextScope::~ContextScope() {
  if (pushed_) {
    CUcontext popped = nullptr;
    cu.CtxPopCurrent(&popped);
  }
}

CUresult ContextScope::Enter(CUcontext context) noexcept {
  CUcontext current = nullptr;
  if (cu.CtxGetCurrent(&current) == CUDA_SUCCESS && current == context) {
    return CUDA_SUCCESS;
  }
  const CUresult result = cu.CtxPushCurrent(context);
  pushed_ = result == CUDA_SUCCESS;
  return result;
}

}  // namespace npukit::cuda

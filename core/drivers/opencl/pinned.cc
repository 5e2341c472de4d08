#include "core/drivers/opencl/pinned.h"

#include <algorithm>
#include <cstdlib>

namespace npukit::opencl {

std::shared_ptr<void> NewPinnedMemory(const std::deque<Device>& devices, uint64_t size) {
  const auto device = std::ranges::find_if(devices, &Device::IsInUse);
  if (device == devices.end()) {
    constexpr size_t kAlignment = 64;
    void* address;
    if (posix_memalign(&address, kAlignment, size) != 0) {
      throw std::bad_alloc();
    }
    return {address, std::free};
  }
  const Owned<cl_mem> buffer = device->NewBuffer(size, nullptr, CL_MEM_ALLOC_HOST_PTR);
  const cl_command_queue queue = device->service_queue();
  cl_int code = CL_SUCCESS;
  void* address = cl.EnqueueMapBuffer(queue, buffer.get(), CL_TRUE, CL_MAP_READ | CL_MAP_WRITE, 0, size, 0, nullptr,
                                      nullptr, &code);
  CheckAllocation(code, "mapping");
  const auto unmap = [queue, buffer](void* mapped) {
    cl.EnqueueUnmapMemObject(queue, buffer.get(), mapped, 0, nullptr, nullptr);
    cl.Finish(queue);
  };
  return {address, unmap};
}

}  // namespace npukit::opencl

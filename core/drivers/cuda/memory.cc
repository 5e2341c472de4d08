#include "core/drivers/cuda/memory.h"

#include <unistd.h>

namespace npukit::cuda {

DeviceMemory::DeviceMemory(const Device& device, uint64_t size) : device_(device) {
  if (size > device.info.total_memory) {
    throw Failure(NPUKIT_OUT_OF_MEMORY, "the GPU has fewer than " + std::to_string(size) + " bytes");
  }
  const ContextScope scope(device);
  // An atomic on a narrow element touches its whole word.
  Check(cu.MemAlloc(&address_, (size + 7) / 8 * 8), "allocate memory");
}

DeviceMemory::~DeviceMemory() {
  const ContextScope scope(device_, std::nothrow);
  cu.MemFree(address_);
}

void* AllocatePinned(const Device& device, uint64_t size) {
  if (size / getpagesize() >= uint64_t(sysconf(_SC_PHYS_PAGES))) {
    throw Failure(NPUKIT_OUT_OF_MEMORY, "the host has fewer than " + std::to_string(size) + " bytes");
  }
  const ContextScope scope(device);
  void* address = nullptr;
  Check(cu.MemHostAlloc(&address, size, CU_MEMHOSTALLOC_PORTABLE | CU_MEMHOSTALLOC_DEVICEMAP), "pin memory");
  return address;
}

void FreePinned(const Device& device, void* address) noexcept {
  const ContextScope scope(device, std::nothrow);
  cu.MemFreeHost(address);
}

CUdeviceptr AddressOf(const npukit_allocation* allocation, uint64_t offset, uint64_t size) {
  const uint64_t available = allocation ? allocation->size : 0;
  if (!allocation || offset > available || size > available - offset) [[unlikely]] {
    throw Failure(NPUKIT_INVALID, std::to_string(size) + " bytes at offset " + std::to_string(offset) +
                                      " leave an allocation of " + std::to_string(available));
  }
  return allocation->address + offset;
}

CUdeviceptr AddressOf(const Device& device, const npukit_buffer& buffer) {
  if (!buffer.allocation && buffer.extent == 0) {
    return 0;
  }
  const CUdeviceptr address = AddressOf(buffer.allocation, buffer.offset, buffer.extent);
  if (&buffer.allocation->device != &device) [[unlikely]] {
    throw Failure(NPUKIT_INVALID, "work on device " + std::to_string(device.index) + " was given memory of device " +
                                      std::to_string(buffer.allocation->device.index));
  }
  return address;
}

}  // namespace npukit::cuda

#pragma once

#include <memory>

#include "core/drivers/cuda/device.h"

namespace npukit::cuda {

// Every allocation that this driver makes starts at a multiple of it.
inline constexpr uint64_t kAlignment = 256;

// Freeing it waits for the whole device, so keep it off the path of a launch.
class DeviceMemory {
 public:
  DeviceMemory(const Device& device, uint64_t size);
  DeviceMemory(const DeviceMemory&) = delete;
  DeviceMemory& operator=(const DeviceMemory&) = delete;
  ~DeviceMemory();

  CUdeviceptr address() const { return address_; }

 private:
  const Device& device_;
  CUdeviceptr address_ = 0;
};

// Page-locked host memory, which every device can use.
void* AllocatePinned(const Device& device, uint64_t size);
void FreePinned(const Device& device, void* address) noexcept;

// Where a range of an allocation starts. Fails if the range leaves the allocation.
CUdeviceptr AddressOf(const npukit_allocation* allocation, uint64_t offset, uint64_t size);
// Where a buffer of a launch on `device` starts, or 0 if it has no allocation. Fails if it is on another device.
CUdeviceptr AddressOf(const Device& device, const npukit_buffer& buffer);

// For the libraries, which take pointers.
inline void* PointerOf(const Device& device, const npukit_buffer& buffer) {
  return reinterpret_cast<void*>(AddressOf(device, buffer));
}

}  // namespace npukit::cuda

struct npukit_allocation {
  const npukit::cuda::Device& device;
  CUdeviceptr address;
  uint64_t size;
  std::unique_ptr<npukit::cuda::DeviceMemory> memory;  // Null if other software owns it.
};

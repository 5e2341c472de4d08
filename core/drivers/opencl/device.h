#pragma once

#include <vector>

#include "core/drivers/opencl/api.h"

struct npukit_allocation {
  npukit::opencl::Owned<cl_mem> buffer;
  uint64_t size;
};

namespace npukit::opencl {

struct Device {
  Device(cl_context context, cl_device_id id);

  // With `contents`, it holds a copy of them.
  Owned<cl_mem> NewBuffer(size_t size, const void* contents = nullptr, cl_mem_flags flags = 0) const;
  Owned<cl_command_queue> NewQueue() const;

  cl_context context;
  cl_device_id id;
  npukit_device_info info{};
  std::string identity;  // Equal where compiled programs are interchangeable.
  std::string build_options;
  size_t group_size;  // A power of two.
  size_t most_argument_bytes;
  size_t sub_buffer_alignment;  // In bytes.
  bool has_wide_atomics;
};

// The GPUs of the first platform that has any, or else the devices of the first. A lone CPU is shown `copies` times.
std::vector<Device> FindDevices(uint32_t copies);

// The buffer, once it is known to hold the range.
cl_mem BufferOf(const npukit_allocation* allocation, uint64_t offset, uint64_t size);

}  // namespace npukit::opencl

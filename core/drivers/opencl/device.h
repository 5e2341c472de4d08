#pragma once

#include <deque>
#include <mutex>

#include "core/drivers/opencl/api.h"

namespace npukit::opencl {

// Each has a context of its own, since a platform may put a buffer on every device of its context. It is made at the
// first use, so that a device which is hidden or unused has none.
class Device {
 public:
  explicit Device(cl_device_id id);

  bool IsInUse() const;
  cl_context context() const;
  // For the driver's own blocking calls. It never has to wait for a stream.
  cl_command_queue service_queue() const;

  // With `contents`, it holds a copy of them.
  Owned<cl_mem> NewBuffer(size_t size, const void* contents = nullptr, cl_mem_flags flags = 0) const;
  Owned<cl_command_queue> NewQueue() const;

  cl_device_id id;
  npukit_device_info info{};
  std::string identity;  // Equal where compiled programs are interchangeable.
  std::string build_options;
  size_t group_size;  // A power of two.
  size_t most_items;  // In one launch.
  size_t most_argument_bytes;
  size_t sub_buffer_alignment;  // In bytes.
  bool has_wide_atomics;

 private:
  // These live as long as the process.
  mutable std::mutex mutex_;
  mutable cl_context context_ = nullptr;
  mutable Owned<cl_command_queue> service_queue_;
};

// A lone CPU is shown `copies` times.
std::deque<Device> FindDevices(uint32_t copies);

// The buffer, once it is known to hold the range.
cl_mem BufferOf(const npukit_allocation* allocation, uint64_t offset, uint64_t size);

}  // namespace npukit::opencl

struct npukit_allocation {
  const npukit::opencl::Device& device;
  npukit::opencl::Owned<cl_mem> buffer;
  uint64_t size;
};

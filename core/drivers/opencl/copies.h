// Copies on a stream. None of them takes memory of a device, all of which is the runtime's to count.
#pragma once

#include "core/drivers/opencl/stream.h"

namespace npukit::opencl {

// The host's memory stays as it is until the stream has passed these two.
void Write(Stream& stream, cl_mem target, uint64_t offset, const void* source, uint64_t size);
void Read(Stream& stream, void* target, cl_mem source, uint64_t offset, uint64_t size);

// Either allocation may be on another device.
void Copy(Stream& stream, const npukit_allocation* target, uint64_t target_offset, const npukit_allocation* source,
          uint64_t source_offset, uint64_t size);

// One stream's writes from pageable memory, which the caller may change once the call returns. A small one is copied on
// the host, so that it need not wait for the stream. The runtime bounds how many are queued, with a wait that Ctrl-C
// ends.
class Staging {
 public:
  void Upload(Stream& stream, cl_mem target, uint64_t offset, const void* source, uint64_t size);

 private:
  struct Staged {
    std::vector<std::byte> bytes;
    Moment written;
  };

  std::mutex mutex_;
  std::deque<Staged> staged_;  // The oldest first.
};

}  // namespace npukit::opencl

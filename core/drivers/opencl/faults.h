#pragma once

#include <list>
#include <mutex>

#include "core/drivers/opencl/api.h"

namespace npukit::opencl {

inline constexpr npukit_fault kNoFault{};

// The faults of one device, on their way from its streams to the host.
class Faults {
 public:
  // Queues a read of `record`, and then clears it.
  void Fetch(cl_command_queue queue, cl_mem record);
  // Adds one that the host has found.
  void Report(const npukit_fault& fault);
  npukit_fault Take();

 private:
  struct Read {
    npukit_fault fault;
    Owned<cl_event> done;
  };

  void Collect();

  std::mutex mutex_;
  std::list<Read> reads_;
  npukit_fault first_{};
};

}  // namespace npukit::opencl

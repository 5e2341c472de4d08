#pragma once

#include <functional>
#include <vector>

#include "core/drivers/cuda/device.h"

namespace npukit::cuda {

// The faults of one device. Kernels write them straight into host memory, so looking for one costs the GPU nothing.
class Faults {
 public:
  struct Record {
    npukit_fault* fault = nullptr;
    CUdeviceptr address = 0;
  };

  explicit Faults(const Device& device) : device_(device) {}

  // A record for one stream's kernels. Its fault can still be taken after it is given back.
  Record Lend();
  void GiveBack(const Record& record);

  // Adds one that the host has found.
  void Report(const npukit_fault& fault);
  // `is_idle` tells whether all of the device's work has finished. It is asked only about a half-written record.
  npukit_fault Take(const std::function<bool()>& is_idle);

 private:
  void AddPage();
  // Clears the records that are whole, and with `is_settled` the others too. Gives whether any is left.
  bool Collect(bool is_settled);

  const Device& device_;
  std::mutex mutex_;
  std::vector<npukit_fault*> in_use_;  // Now or ever.
  std::vector<Record> spare_;
  npukit_fault first_{};
};

}  // namespace npukit::cuda

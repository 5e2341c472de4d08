#pragma once

#include "core/drivers/opencl/stream.h"
#include "core/vm/builder.h"

namespace npukit::opencl {

// A program, compiled for any launch on a device.
class Executable {
 public:
  Executable(const Device& device, const npukit_program& program);

  void Launch(Stream& stream, const npukit_launch& launch);

  bool nondeterministic = false;

 private:
  struct Kernel;
  struct Dimension {
    int64_t size;
    std::vector<int64_t> strides;  // In each map.
  };
  using Dimensions = std::vector<Dimension>;

  Dimensions Merged(const npukit_launch& launch, int begin, int end, bool keeps_order) const;
  std::shared_ptr<Kernel> KernelFor(bool by_value);

  const Device& device_;
  vm::Builder code_;
  npukit_program program_;
  std::vector<int> element_sizes_;
  int leading_map_ = 0;  // The one whose accesses matter most for speed.
  bool reduces_ = false, scans_ = false, may_fault_ = false, fits_by_value_;
  std::mutex mutex_;
  std::shared_ptr<Kernel> kernels_[2];  // Launches in a backlog share them.
};

}  // namespace npukit::opencl

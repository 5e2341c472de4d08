#pragma once

#include <memory>
#include <vector>

#include "core/drivers/cuda/tests/doubles/libcuda/state.h"

namespace npukit::cuda::doubles {

// A launch that has been checked, with copies of its arguments.
class KernelLaunch {
 public:
  explicit KernelLaunch(const CUDA_KERNEL_NODE_PARAMS& parameters);
  // What the double of a library launches. To a graph it is a kernel with one parameter.
  explicit KernelLaunch(std::function<void()> work);

  const CUDA_KERNEL_NODE_PARAMS& parameters() const { return parameters_; }
  void Run() const;

 private:
  struct Arguments;

  CUDA_KERNEL_NODE_PARAMS parameters_{};
  std::shared_ptr<Arguments> arguments_;
};

}  // namespace npukit::cuda::doubles

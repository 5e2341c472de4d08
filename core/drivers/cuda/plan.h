#pragma once

#include <memory>

#include "core/drivers/cuda/stream.h"

namespace npukit::cuda {

// A named kernel, planned for its operands. The driver keeps it alive until its launches have finished, so the
// work that it submits may point to it. It is made, launched and destroyed with its device's context current.
class Plan {
 public:
  virtual ~Plan() = default;

  // Queues one launch, with no other thread's work in between. Several streams may do so at the same time.
  virtual void Launch(Stream& stream, const npukit_kernel_launch& launch) const = 0;

  uint64_t workspace_size = 0;
  bool is_nondeterministic = false;
};

// Plans a kernel by the table in named_kernels.cc, or declines.
std::unique_ptr<Plan> PlanKernel(const Device& device, const npukit_kernel& kernel);

}  // namespace npukit::cuda

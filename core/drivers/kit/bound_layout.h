// What a binding keeps of its layout, and the checks that every driver makes of a binding's launches.
#pragma once

#include <vector>

#include "core/abi/driver.h"

namespace npukit::kit {

// It borrows nothing, so a binding may keep it. To fail is to throw a Failure of NPUKIT_INVALID.
class BoundLayout {
 public:
  // For `bind_program`. Fails on a layout that breaks a rule of driver.h, as kit::CheckLaunch does.
  BoundLayout(const npukit_program& program, const npukit_launch& layout);

  // For `launch_binding`. Fails if a buffer does not agree with the layout's, if the workspace is too small, or on the
  // wrong number of scalars. Whether buffers lie inside their allocations is the driver's to check.
  void CheckLaunch(const npukit_kernel_launch& launch, uint64_t workspace_size) const;

  // The launch as `launch_program` would get it. It borrows from this layout and from `launch`.
  npukit_launch With(const npukit_kernel_launch& launch) const;

  size_t buffer_count() const { return buffers_.size(); }

 private:
  uint16_t parallel_rank_;
  uint16_t rank_;
  uint32_t scalar_count_;
  std::vector<int64_t> sizes_and_maps_;
  std::vector<npukit_buffer> buffers_;
};

}  // namespace npukit::kit

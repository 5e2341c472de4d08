#pragma once

#include "core/drivers/cuda/plan.h"
#include "core/drivers/cuda/sort/problem.h"

namespace npukit::cuda::sort {

// Sorts long rows with a pass for each byte of an element. Passes write to two places in turn.
class RadixSort final : public Plan {
 public:
  RadixSort(const Device& device, Problem problem);

  void Launch(Stream& stream, const npukit_kernel_launch& launch) const override;

 private:
  // Elements with their indices.
  struct Pairs {
    Rows values;
    Rows indices;
  };

  uint64_t CountsSize() const;
  uint64_t SpareSize() const;
  Pairs SpareAt(std::byte* address) const;
  void LaunchPass(Stream& stream, uint64_t launch_id, const RadixArguments& arguments) const;

  const Problem problem_;
  // Whether the outputs can be one of the two places, which halves the workspace.
  const bool reuses_outputs_;
  Kernel count_;
  Kernel scan_;
  Kernel scatter_;
  int64_t span_length_;
  int64_t spans_;  // Of a row.
};

}  // namespace npukit::cuda::sort

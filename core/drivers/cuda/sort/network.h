#pragma once

#include <vector>

#include "core/drivers/cuda/plan.h"
#include "core/drivers/cuda/sort/problem.h"

namespace npukit::cuda::sort {

// Sorts rows that fit in shared memory, in one launch. Of a longer row it selects the first few by a tournament: each
// round keeps the first of every tile, until what is left fits in one.
class NetworkSort final : public Plan {
 public:
  static bool Suits(const Problem& problem);

  NetworkSort(const Device& device, Problem problem);

  void Launch(Stream& stream, const npukit_kernel_launch& launch) const override;

 private:
  struct Round {
    NetworkArguments arguments;  // Without its pointers.
    Geometry geometry;
    uint64_t survivors_offset;  // In the workspace.
  };

  Round PlanRound(const Device& device, int64_t length) const;

  const Problem problem_;
  const Kernel kernel_;
  std::vector<Round> rounds_;
};

}  // namespace npukit::cuda::sort

// Rough estimates of work, in simple instructions on one element, by which a stream's backlog is bounded.
#pragma once

#include "core/abi/driver.h"

namespace npukit::runtime {

inline double CostOfCopy(uint64_t bytes) { return double(bytes); }

inline double CostOf(const npukit_program& program, const npukit_launch& launch) {
  double cost = program.instruction_count;
  for (int d = 0; d < launch.rank; ++d) cost *= launch.sizes[d];
  return cost;
}

double CostOf(const npukit_kernel& kernel);

}  // namespace npukit::runtime

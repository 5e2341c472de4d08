// The points of a launch, in a form that a plan can cut and reorder.
#pragma once

#include <vector>

#include "core/drivers/codegen/routine.h"

namespace npukit::codegen {

template <class T>
std::vector<T> Picked(const std::vector<T>& items, const std::vector<int>& places) {
  std::vector<T> picked;
  picked.reserve(places.size());
  for (const int place : places) {
    picked.push_back(items[place]);
  }
  return picked;
}

struct Dimension {
  // The dimension of its runs of `count` points.
  Dimension InRunsOf(int64_t count) const;

  int64_t size;
  std::vector<int64_t> strides;  // By map.
};

// Innermost first.
using Dimensions = std::vector<Dimension>;

int64_t PointsOf(const Dimensions& dimensions);

struct Space {
  int64_t rows() const { return PointsOf(parallel); }
  int64_t elements() const { return part_size > 0 ? part_size : PointsOf(reduced); }
  // With these of its maps, in this order.
  Space WithMaps(const std::vector<int>& maps) const;
  // Whether counts and the values of all maps have room to spare in 32 bits.
  bool IsNarrow() const;

  std::vector<int64_t> offsets;  // By map.
  Dimensions parallel;
  Dimensions reduced;
  // If it is not 0, the outermost parallel dimension numbers runs of so many elements. The last run may be shorter.
  int64_t part_size = 0;
};

// In few dimensions, and with the routine's own maps. Those of the leading map's shorter strides are further inside.
Space SpaceOf(const Routine& routine, const npukit_launch& launch);

// The access whose order in memory the threads should follow, or null if the routine has none.
const vm::Instruction* LeadingAccess(const Routine& routine, const Space& space);

}  // namespace npukit::codegen

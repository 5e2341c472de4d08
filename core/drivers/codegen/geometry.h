// How the points of a space meet threads. It is arithmetic on sizes and strides, and knows no language.
#pragma once

#include "core/drivers/codegen/space.h"
#include "core/drivers/codegen/target.h"
#include "core/drivers/codegen/variant.h"

namespace npukit::codegen {

struct Geometry {
  // How many tiles each lane goes through in one pass over its row.
  int64_t turns() const;

  Variant variant;
  Space space;  // Each of its points is a step, or with kTransposing a whole tile.
  // By map.
  std::vector<int64_t> slot_strides;
  std::vector<int64_t> step_strides;
  int lane_shift = 0;
  int lane_bits = 0;
  int64_t groups = 0;
};

// Gives several if the edges of a pointwise space do not fill a tile. Of each buffer's address, only the remainder by
// kPackBytes matters.
std::vector<Geometry> Arrange(const Routine& routine, const Space& space, std::span<const uint64_t> addresses,
                              const Target& target);

// The number of elements in each part, if the rows are so few and so long that they should be split, or else 0.
int64_t PartSizeFor(const Routine& routine, const Geometry& whole, const Target& target);

inline int64_t DivideUp(int64_t a, int64_t b) { return a / b + int64_t(a % b != 0); }

}  // namespace npukit::codegen

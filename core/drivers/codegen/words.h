#pragma once

#include "core/drivers/codegen/routine.h"
#include "core/drivers/codegen/variant.h"

namespace npukit::codegen {

// Where a dispatch's numbers lie in the array of 64-bit words that its kernel takes.
//
// Counts are of steps, not of points. The parallel dimensions come first, and then the reduced ones. Those of each kind
// come innermost first, but the outermost one is always in the variant's last place.
struct WordLayout {
  enum {
    kId,
    kFirstGroup,
    kRows,
    kElements,
    kPartSize,    // The elements that one row of the dispatch has at most.
    kPartStride,  // Times the outermost parallel index, it gives that row's first element.
    kLaneShift,   // A lane's number is these bits of its thread's.
    kLaneBits,
    kParallelRank,
    kReducedRank,
    kFixedCount,
  };

  WordLayout(const Routine& routine, const Variant& variant)
      : rank(variant.parallel_rank + variant.reduced_rank),
        map_count(int(routine.origins.maps.size())),
        buffer_count(int(routine.origins.buffers.size())),
        scalar_count(int(routine.origins.scalars.size())) {}

  int Size(int dimension) const { return kFixedCount + 2 * dimension; }
  int Reciprocal(int dimension) const { return Size(dimension) + 1; }
  int Offset(int map) const { return Size(rank) + map * (3 + rank); }
  int SlotStride(int map) const { return Offset(map) + 1; }
  int StepStride(int map) const { return Offset(map) + 2; }
  int Stride(int map, int dimension) const { return Offset(map) + 3 + dimension; }
  // In elements.
  int BufferOffset(int buffer) const { return Offset(map_count) + 2 * buffer; }
  int BufferLength(int buffer) const { return BufferOffset(buffer) + 1; }
  int Scalar(int slot) const { return BufferOffset(buffer_count) + slot; }
  int count() const { return Scalar(scalar_count); }

  int rank;
  int map_count;
  int buffer_count;
  int scalar_count;
};

}  // namespace npukit::codegen

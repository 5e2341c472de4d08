// Dimension merging: the space of a launch, in as few dimensions as its maps allow.
#pragma once

#include "core/vm/program.h"

namespace npukit::vm {

// Dimensions of size 1 are dropped, and two neighbours become one if every map steps through them as through one. A
// parallel dimension never merges with a reduced one. Each map keeps its offset.
//
// It is on the path of every launch, so it allocates nothing, and leaves unused capacity untouched.
struct MergedSpace {
  // Keeps the order of the dimensions, and so the row-major order of the points.
  MergedSpace(const npukit_launch& launch, int map_count) : MergedSpace(launch, map_count, KeepOrder, true) {}

  // Sorts the dimensions first, stably. `is_inside(a, b)` says whether the launch's dimension `a` belongs inside `b`,
  // which is after it. A program with a SCAN must keep the order of its reduced dimensions.
  template <class IsInside>
  MergedSpace(const npukit_launch& launch, int map_count, const IsInside& is_inside, bool keeps_reduced_order) {
    Append(launch, map_count, 0, launch.parallel_rank, is_inside);
    parallel_rank = rank;
    if (keeps_reduced_order) {
      Append(launch, map_count, launch.parallel_rank, launch.rank, KeepOrder);
    } else {
      Append(launch, map_count, launch.parallel_rank, launch.rank, is_inside);
    }
  }

  bool is_parallel(int dimension) const { return dimension < parallel_rank; }

  int rank = 0;
  int parallel_rank = 0;
  // As in a launch, the parallel dimensions come first, and the innermost of each kind last. Dimension `rank` is a
  // spare, which is the owner's to fill in.
  int64_t sizes[NPUKIT_MAX_RANK + 1];
  int64_t strides[NPUKIT_MAX_MAPS][NPUKIT_MAX_RANK + 1];  // By map.

 private:
  static bool KeepOrder(int, int) { return false; }

  template <class IsInside>
  void Append(const npukit_launch& launch, int map_count, int begin, int end, const IsInside& is_inside) {
    // An insertion sort, because `is_inside` need not be a strict weak order: maps can disagree.
    int order[NPUKIT_MAX_RANK];
    int count = 0;
    for (int dimension = begin; dimension < end; ++dimension) {
      if (launch.sizes[dimension] == 1) {
        continue;
      }
      int place = count++;
      while (place > 0 && is_inside(order[place - 1], dimension)) {
        order[place] = order[place - 1];
        --place;
      }
      order[place] = dimension;
    }
    for (int i = 0; i < count; ++i) {
      const int dimension = order[i];
      if (i > 0 && ContinuesLast(launch, map_count, dimension)) {
        sizes[rank - 1] *= launch.sizes[dimension];
      } else {
        sizes[rank++] = launch.sizes[dimension];
      }
      for (int map = 0; map < map_count; ++map) {
        strides[map][rank - 1] = MapOf(launch, map)[1 + dimension];
      }
    }
  }

  // Whether, in every map, one step of the last merged dimension is a whole run of the launch's `dimension`.
  bool ContinuesLast(const npukit_launch& launch, int map_count, int dimension) const {
    for (int map = 0; map < map_count; ++map) {
      int64_t run = 0;
      const bool overflows = __builtin_mul_overflow(MapOf(launch, map)[1 + dimension], launch.sizes[dimension], &run);
      if (overflows || strides[map][rank - 1] != run) {
        return false;
      }
    }
    return true;
  }
};

}  // namespace npukit::vm

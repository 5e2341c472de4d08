// How one launch is cut into tiles.
#pragma once

#include "core/drivers/host/schedule.h"

namespace npukit::host {

// The launch's dimensions, sorted and merged, of which a tile spans two: `outer` and `inner`.
//
//   outer     inner
//   parallel  parallel   pointwise work
//   parallel  reduced    several short rows
//   reduced   reduced    part of one long row
//   reduced   parallel   rows that run across memory, side by side in the lanes of a vector
//
// The rows of one tile are a group. The layout depends on the launch alone, never on the number of threads, and so
// do the results.
struct Layout : kit::MergedSpace {
  Layout(const ScheduledProgram& program, const npukit_launch& launch);

  // Dimension `rank` is a spare of size 1, for a tile that spans fewer than two.
  int outer;
  int inner;
  int64_t blocks[NPUKIT_MAX_RANK + 1];  // The extent of a whole tile.
  bool by_columns = true;               // The lanes of a tile belong to different rows.
  bool transposes = false;
  bool looks_ahead;  // Its operands outgrow the caches, and it has arithmetic to do while they come.
  int64_t groups, tiles_per_group;

 private:
  void ChoosePointwiseTile(const ScheduledProgram& program);
  void ChooseReducingTile(const ScheduledProgram& program);
  bool IsAllInPlace(const ScheduledProgram& program, int dimension) const;
  uint64_t MapsAlong(const ScheduledProgram& program, int dimension) const;  // Those that step, as bits.
  void SetTile(int outer_dimension, int inner_dimension, int64_t widest);

  int64_t tile_;  // How many points a tile should have.
};

}  // namespace npukit::host

#include "core/drivers/host/layout.h"

#include <algorithm>
#include <cstdlib>

namespace npukit::host {
namespace {

// A handful of registers of this many floats fit the L1 cache.
constexpr int64_t kTile = 1024;
// A program of up to this cost does so little with a tile that finding it would take as long, unless it is larger.
constexpr int64_t kTrivialCost = 4, kTrivialTile = 4096;
// Keeping a row of up to this many in the L2 cache is quicker than computing it again.
constexpr int64_t kLongestResidentRow = 8192;
// From this width on, one row read in place beats several rows copied together.
constexpr int64_t kWideRow = 192;
// Prefetching pays when the operands outgrow the caches, and there is enough arithmetic to hide it behind.
constexpr double kLeastPointsToLookAhead = 1 << 21;
constexpr int kLeastCostToLookAhead = 8;

// Whether dimension `a` belongs inside `b`, by the first map that steps through both.
bool IsInside(const ScheduledProgram& program, const npukit_launch& launch, int a, int b) {
  for (const int map : program.busy_maps) {
    const int64_t* strides = vm::MapOf(launch, map) + 1;
    const int64_t x = std::abs(strides[a]), y = std::abs(strides[b]);
    if (x != 0 && y != 0 && x != y) return x < y;
  }
  return false;
}

}  // namespace

Layout::Layout(const ScheduledProgram& program, const npukit_launch& launch)
    : MergedSpace(
          launch, program.source.map_count, [&](int a, int b) { return IsInside(program, launch, a, b); },
          /*keeps_reduced_order=*/program.facts.has_scans) {
  sizes[rank] = 1;
  for (uint32_t map = 0; map < program.source.map_count; ++map) {
    strides[map][rank] = 0;
  }
  std::fill_n(blocks, rank + 1, 1);
  const bool trivial = program.cost <= kTrivialCost && program.resident.passes.size() <= 1;
  tile_ = trivial ? kTrivialTile : kTile;
  if (rank == parallel_rank || program.resident.passes.empty()) {
    ChoosePointwiseTile(program);
  } else {
    ChooseReducingTile(program);
  }
  groups = 1;
  tiles_per_group = 1;
  for (int d = 0; d < rank; ++d) {
    const int64_t tiles = blocks[d] == sizes[d] ? 1 : CeilDiv(sizes[d], blocks[d]);
    if (is_parallel(d)) {
      groups *= tiles;
    } else {
      tiles_per_group *= tiles;
    }
  }
  const bool has_passes = program.resident.passes.size() > 1 || program.cost >= kLeastCostToLookAhead;
  const double points = double(groups) * tiles_per_group * blocks[outer] * blocks[inner];
  looks_ahead = (transposes || has_passes) && points >= kLeastPointsToLookAhead;
}

void Layout::ChoosePointwiseTile(const ScheduledProgram& program) {
  if (parallel_rank < 2) return SetTile(rank, parallel_rank ? 0 : rank, tile_);
  const int last = parallel_rank - 1;
  bool broadcasts = false;
  for (const int map : program.busy_maps) {
    broadcasts |= strides[map][last] == 0;
    for (int d = 0; std::abs(strides[map][last]) > 1 && d < last; ++d) {
      // A transposed operand: a square tile uses the whole of each cache line on both sides.
      if (strides[map][d] != 1) continue;
      transposes = true;
      tile_ = kTile;
      return SetTile(d, last, std::max<int64_t>(32, kTile / sizes[d]));
    }
  }
  for (const int map : program.index_maps) broadcasts |= strides[map][last] == 0;
  // An index that holds for a whole row turns a gather or a scatter into a plain access, if a tile is one row.
  const bool has_offsets = program.facts.has_gathers || program.facts.has_scatters;
  const bool one_row = sizes[last] >= (has_offsets && broadcasts ? int64_t{kLanes} : kWideRow);
  SetTile(one_row ? rank : last - 1, last, tile_);
}

void Layout::ChooseReducingTile(const ScheduledProgram& program) {
  const int element = rank - 1, row = parallel_rank ? parallel_rank - 1 : rank;
  int votes = 0;
  for (const int map : program.busy_maps) {
    votes += (std::abs(strides[map][element]) > 1) - (std::abs(strides[map][row]) > 1);
  }
  const bool too_narrow = std::min(sizes[row], sizes[element]) < 8;
  by_columns = parallel_rank > 0 && (too_narrow ? sizes[row] > sizes[element] : votes > 0);
  if (by_columns) return SetTile(element, row, sizes[element] > 64 ? kTile : 256);
  if (rank - parallel_rank > 1) return SetTile(sizes[element] >= kWideRow ? rank : element - 1, element, tile_);
  const bool keeps_row = program.resident.passes.size() > 1 && sizes[element] <= kLongestResidentRow;
  SetTile(row, element, keeps_row ? kLongestResidentRow : tile_);
}

void Layout::SetTile(int outer_dimension, int inner_dimension, int64_t widest) {
  outer = outer_dimension;
  inner = inner_dimension;
  blocks[inner] = std::clamp<int64_t>(sizes[inner], 1, widest);
  if (outer == rank) return;
  int64_t rows = std::max<int64_t>(tile_ / blocks[inner], 1);
  if (rows > int64_t{kLanes}) rows -= rows % kLanes;  // Whole vectors can be used in place.
  blocks[outer] = std::clamp<int64_t>(sizes[outer], 1, rows);
}

}  // namespace npukit::host

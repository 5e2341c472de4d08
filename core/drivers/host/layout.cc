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

// Whether dimension `a` belongs inside `b`, by the first map that steps through both.
bool IsInside(const Executable& executable, const npukit_launch& launch, int a, int b) {
  for (const int map : executable.busy_maps) {
    const int64_t* strides = vm::MapOf(launch, map) + 1;
    const int64_t x = std::abs(strides[a]), y = std::abs(strides[b]);
    if (x != 0 && y != 0 && x != y) return x < y;
  }
  return false;
}

}  // namespace

Layout::Layout(const Executable& executable, const npukit_launch& launch) {
  SortAndMerge(executable, launch, 0, launch.parallel_rank);
  parallel_rank = rank;
  SortAndMerge(executable, launch, launch.parallel_rank, launch.rank);
  sizes[rank] = 1;
  for (uint32_t map = 0; map < executable.source.map_count; ++map) strides[map][rank] = 0;
  std::fill_n(blocks, rank + 1, 1);
  const bool trivial = executable.cost <= kTrivialCost && executable.resident.passes.size() <= 1;
  tile_ = trivial ? kTrivialTile : kTile;
  rank == parallel_rank || executable.resident.passes.empty() ? ChoosePointwiseTile(executable)
                                                              : ChooseReducingTile(executable);
  groups = tiles_per_group = 1;
  for (int d = 0; d < rank; ++d) {
    (is_parallel(d) ? groups : tiles_per_group) *= blocks[d] == sizes[d] ? 1 : CeilDiv(sizes[d], blocks[d]);
  }
  const bool has_passes = executable.resident.passes.size() > 1 || executable.cost >= 8;
  looks_ahead =
      (transposes || has_passes) && double(groups) * tiles_per_group * blocks[outer] * blocks[inner] >= 1 << 21;
}

void Layout::SortAndMerge(const Executable& executable, const npukit_launch& launch, int begin, int end) {
  const bool ordered = executable.scans && begin == launch.parallel_rank;
  int order[NPUKIT_MAX_RANK], count = 0;
  for (int d = begin; d < end; ++d) {
    if (launch.sizes[d] == 1) continue;
    int place = count++;
    for (; !ordered && place > 0 && IsInside(executable, launch, order[place - 1], d); --place) {
      order[place] = order[place - 1];
    }
    order[place] = d;
  }
  const int maps = executable.source.map_count;
  for (int i = 0; i < count; ++i) {
    const int64_t size = launch.sizes[order[i]];
    const auto stride = [&](int map) { return vm::MapOf(launch, map)[1 + order[i]]; };
    bool merges = i > 0;
    for (int map = 0; merges && map < maps; ++map) merges = strides[map][rank - 1] == __int128{stride(map)} * size;
    if (!merges) sizes[rank++] = 1;
    sizes[rank - 1] *= size;
    for (int map = 0; map < maps; ++map) strides[map][rank - 1] = stride(map);
  }
}

void Layout::ChoosePointwiseTile(const Executable& executable) {
  if (parallel_rank < 2) return SetTile(rank, parallel_rank ? 0 : rank, tile_);
  const int last = parallel_rank - 1;
  bool broadcasts = false;
  for (const int map : executable.busy_maps) {
    broadcasts |= strides[map][last] == 0;
    for (int d = 0; std::abs(strides[map][last]) > 1 && d < last; ++d) {
      // A transposed operand: a square tile uses the whole of each cache line on both sides.
      if (strides[map][d] != 1) continue;
      transposes = true, tile_ = kTile;
      return SetTile(d, last, std::max<int64_t>(32, kTile / sizes[d]));
    }
  }
  for (const int map : executable.index_maps) broadcasts |= strides[map][last] == 0;
  // An index that holds for a whole row turns a gather or a scatter into a plain access, if a tile is one row.
  const bool one_row = sizes[last] >= (executable.has_offsets && broadcasts ? int64_t{kLanes} : kWideRow);
  SetTile(one_row ? rank : last - 1, last, tile_);
}

void Layout::ChooseReducingTile(const Executable& executable) {
  const int element = rank - 1, row = parallel_rank ? parallel_rank - 1 : rank;
  int votes = 0;
  for (const int map : executable.busy_maps) {
    votes += (std::abs(strides[map][element]) > 1) - (std::abs(strides[map][row]) > 1);
  }
  const bool too_narrow = std::min(sizes[row], sizes[element]) < 8;
  by_columns = parallel_rank > 0 && (too_narrow ? sizes[row] > sizes[element] : votes > 0);
  if (by_columns) return SetTile(element, row, sizes[element] > 64 ? kTile : 256);
  if (rank - parallel_rank > 1) return SetTile(sizes[element] >= kWideRow ? rank : element - 1, element, tile_);
  const bool keeps_row = executable.resident.passes.size() > 1 && sizes[element] <= kLongestResidentRow;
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

#include "core/drivers/codegen/space.h"

#include <algorithm>
#include <cstdlib>
#include <tuple>

#include "core/vm/merging.h"

namespace npukit::codegen {
namespace {

// Leaves room to round a count up to whole groups.
constexpr int64_t kMostNarrowCount = int64_t{1} << 30;

Space Convert(const vm::MergedSpace& merged, const Routine& routine, const npukit_launch& launch) {
  Space space;
  for (size_t map = 0; map < routine.origins.maps.size(); ++map) {
    space.offsets.push_back(vm::MapOf(launch, int(map))[0]);
  }
  for (int d = merged.rank - 1; d >= 0; --d) {
    Dimension dimension = {merged.sizes[d], {}};
    for (size_t map = 0; map < space.offsets.size(); ++map) {
      dimension.strides.push_back(merged.strides[map][d]);
    }
    (merged.is_parallel(d) ? space.parallel : space.reduced).push_back(std::move(dimension));
  }
  return space;
}

// The points that a map tells apart, if none of its strides overlap.
int64_t DistinctPoints(const Space& space, int map) {
  int64_t points = 1;
  for (const Dimensions* dimensions : {&space.parallel, &space.reduced}) {
    for (const Dimension& dimension : *dimensions) {
      points *= dimension.strides[map] == 0 ? 1 : dimension.size;
    }
  }
  return points;
}

}  // namespace

Dimension Dimension::InRunsOf(int64_t count) const {
  Dimension runs = {size / count, strides};
  for (int64_t& stride : runs.strides) {
    stride = int64_t(uint64_t(stride) * count);  // An INDEX may wrap.
  }
  return runs;
}

int64_t PointsOf(const Dimensions& dimensions) {
  int64_t points = 1;
  for (const Dimension& dimension : dimensions) {
    points *= dimension.size;
  }
  return points;
}

Space Space::WithMaps(const std::vector<int>& maps) const {
  Space picked = *this;
  picked.offsets = Picked(offsets, maps);
  for (Dimensions* dimensions : {&picked.parallel, &picked.reduced}) {
    for (Dimension& dimension : *dimensions) {
      dimension.strides = Picked(dimension.strides, maps);
    }
  }
  return picked;
}

bool Space::IsNarrow() const {
  if (rows() > kMostNarrowCount || PointsOf(reduced) > kMostNarrowCount) {
    return false;
  }
  for (size_t map = 0; map < offsets.size(); ++map) {
    __int128 least = offsets[map];
    __int128 greatest = offsets[map];
    for (const Dimensions* dimensions : {&parallel, &reduced}) {
      for (const Dimension& dimension : *dimensions) {
        const __int128 reach = __int128{dimension.strides[map]} * std::max<int64_t>(dimension.size - 1, 0);
        (reach < 0 ? least : greatest) += reach;
      }
    }
    if (least < INT32_MIN || greatest > INT32_MAX) {
      return false;
    }
  }
  return true;
}

const vm::Instruction* LeadingAccess(const Routine& routine, const Space& space) {
  // A scattered write costs more than a scattered load.
  const auto weight = [&](const vm::Instruction& access) {
    return std::tuple(access.scope, DistinctPoints(space, access.map), vm::IsWrite(access.opcode));
  };
  return routine.accesses.empty() ? nullptr : &*std::ranges::max_element(routine.accesses, {}, weight);
}

Space SpaceOf(const Routine& routine, const npukit_launch& launch) {
  // Maps that only dead code used must not keep dimensions apart.
  std::vector<int64_t> maps;
  for (const int map : routine.origins.maps) {
    maps.insert(maps.end(), vm::MapOf(launch, map), vm::MapOf(launch, map + 1));
  }
  npukit_launch own = launch;
  own.maps = maps.data();
  const int map_count = int(routine.origins.maps.size());

  Space space = Convert(vm::MergedSpace(own, map_count), routine, own);
  if (const vm::Instruction* leading = LeadingAccess(routine, space)) {
    // As unsigned, a stride of 0 becomes the longest.
    const auto length = [&](int d) { return uint64_t(std::abs(vm::MapOf(own, leading->map)[1 + d])) - 1; };
    const auto is_inside = [&](int a, int b) { return length(a) < length(b); };
    space = Convert(vm::MergedSpace(own, map_count, is_inside, routine.facts.has_scans), routine, own);
  }
  if (!routine.facts.uses_elements) {
    space.reduced.clear();
  }
  return space;
}

}  // namespace npukit::codegen

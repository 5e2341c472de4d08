#include "core/drivers/codegen/geometry.h"

#include <algorithm>
#include <bit>
#include <optional>

namespace npukit::codegen {
namespace {

// A smaller launch takes a point to a thread, and so one kernel serves all of its layouts. A GPU has a thread for each.
constexpr int64_t kLeastTiledPoints = 1 << 16;
constexpr int64_t kLeastTiledRow = 1024;
constexpr int64_t kLeastTiledColumn = 128;  // Rows that are adjacent have fewer lanes each.
// A dispatch of its own for an edge costs about as much as so many points.
constexpr int64_t kLeastPointsToCutEdges = 1 << 18;

constexpr int kPointwisePoints = 8;
constexpr int kMostSteps = 4;  // Of a pointwise tile. A row's may have twice as many.
constexpr int kTransposingSide = 4;
constexpr int kSectorBytes = 32;  // The least that memory delivers.
constexpr int64_t kLineBytes = 128;
constexpr int64_t kWarp = 32;
constexpr int64_t kGroupsOfUnit = 8;  // That a compute unit needs to hide the latency of memory.

constexpr int64_t kMostShortRow = 16;
constexpr int64_t kLeastTurnsToSplit = 16;
constexpr int64_t kLeastTurnsOfPart = 4;
constexpr int64_t kLargestPart = 1 << 30;  // Stages count its elements in 32 bits.

// Any space with so few dimensions shares one class, or a second one if it has at most one.
constexpr int kUsualParallelRank = 5;
constexpr int kUsualReducedRank = 3;
constexpr size_t kManyMaps = 8;  // Their unused strides would make the arguments slow to send.

int64_t CeilPowerOfTwo(int64_t number) { return int64_t(std::bit_ceil(uint64_t(number))); }
int Log2(int64_t power) { return std::countr_zero(uint64_t(power)); }
uint64_t MapBit(size_t map) { return uint64_t{1} << map; }

// Takes the end of a parallel dimension away, so that its size is a multiple of `unit`, and gives that end.
std::optional<Space> CutEdge(Space& space, size_t d, int64_t unit) {
  Dimension& dimension = space.parallel[d];
  const int64_t rest = dimension.size % unit;
  if (rest == 0) {
    return std::nullopt;
  }
  dimension.size -= rest;
  Space edge = space;
  edge.parallel[d].size = rest;
  for (size_t map = 0; map < edge.offsets.size(); ++map) {
    edge.offsets[map] = int64_t(uint64_t(edge.offsets[map]) + uint64_t(dimension.strides[map]) * dimension.size);
  }
  return edge;
}

class Arranger {
 public:
  Arranger(const Routine& routine, std::span<const uint64_t> addresses, const Target& target)
      : routine_(routine), addresses_(addresses), target_(target) {}

  std::vector<Geometry> Arrange(const Space& space) {
    leading_ = LeadingAccess(routine_, space);
    if (routine_.facts.uses_elements) {
      ArrangeRows(space);
    } else if (space.rows() < kLeastTiledPoints || leading_ == nullptr) {
      AddUntiled(space);
    } else if (const size_t crossed = CrossedDimension(space); crossed > 0) {
      ArrangeTransposing(space, crossed);
    } else {
      ArrangePointwise(space);
    }
    return std::move(geometries_);
  }

 private:
  // Whether each run of `width` points along a dimension lies side by side in a map, and is aligned.
  bool IsPacked(const Space& space, const Dimension& along, size_t map, int width) const {
    bool is_packed = along.strides[map] == 1 && space.offsets[map] % width == 0;
    for (const Dimensions* dimensions : {&space.parallel, &space.reduced}) {
      for (const Dimension& dimension : *dimensions) {
        is_packed &= &dimension == &along || dimension.strides[map] % width == 0;
      }
    }
    for (const vm::Instruction& access : routine_.accesses) {
      if (access.map == map && !vm::IsGuarded(access)) {
        is_packed &= addresses_[access.slot] % std::min(kPackBytes, width * vm::SizeOf(access.dtype)) == 0;
      }
    }
    return is_packed;
  }

  // A thread that writes its slots one by one would leave gaps between its neighbours' writes.
  bool SuitsSlots(const Space& space, const Dimension& along, int slots) const {
    const auto suits = [&](const vm::Instruction& access) {
      if (!vm::IsWrite(access.opcode) || access.scope != routine_.finest_scope()) {
        return &access != leading_ || IsPacked(space, along, access.map, slots);
      }
      return access.opcode == NPUKIT_OP_STORE && !vm::IsGuarded(access) && IsPacked(space, along, access.map, slots);
    };
    return std::ranges::all_of(routine_.accesses, suits);
  }

  // As many as fill a pack of the widest elements that lie side by side.
  int SlotsAlong(const Space& space, const Dimension& along, bool may_cut_edge = false) const {
    int widest = 1;
    for (const vm::Instruction& access : routine_.accesses) {
      if (access.scope == routine_.finest_scope() && along.strides[access.map] == 1) {
        widest = std::max(widest, vm::SizeOf(access.dtype));
      }
    }
    const bool are_rows = routine_.facts.uses_elements && &along == space.parallel.data();
    int slots = std::min(kPackBytes / widest, are_rows ? routine_.most_rows : routine_.most_points);
    const auto divides = [&] { return along.size % slots == 0 || (may_cut_edge && along.size > slots); };
    while (slots > 1 && !(divides() && SuitsSlots(space, along, slots))) {
      slots /= 2;
    }
    return slots;
  }

  // Gives the innermost dimension of a kind to the slots.
  Geometry WithSlots(const Space& space, Shape shape, int slots) const {
    Geometry geometry;
    geometry.space = space;
    geometry.slot_strides.resize(space.offsets.size());
    geometry.step_strides.resize(space.offsets.size());
    Variant& variant = geometry.variant;
    variant.shape = shape;
    variant.slots = slots;
    variant.is_narrow = space.IsNarrow();
    if (slots == 1) {
      return geometry;
    }
    const bool are_elements = shape == Shape::kRows;
    const Dimension& along = are_elements ? space.reduced[0] : space.parallel[0];
    for (size_t map = 0; map < space.offsets.size(); ++map) {
      variant.packed_maps |= IsPacked(space, along, map, slots) ? MapBit(map) : 0;
      variant.repeated_maps |= along.strides[map] == 0 ? MapBit(map) : 0;
    }
    geometry.slot_strides = along.strides;
    (are_elements ? geometry.space.reduced[0] : geometry.space.parallel[0]) = along.InRunsOf(slots);
    geometry.space.part_size /= are_elements ? slots : 1;
    return geometry;
  }

  void Add(Geometry geometry, int64_t rows_of_group) {
    Variant& variant = geometry.variant;
    const bool is_worth_a_class = variant.points() > 1 || geometry.space.offsets.size() > kManyMaps;
    const auto rank_class = [&](const Dimensions& dimensions, int usual) {
      const int rank = int(dimensions.size());
      return rank <= 1 && is_worth_a_class ? 1 : std::max(rank, usual);
    };
    variant.parallel_rank = rank_class(geometry.space.parallel, kUsualParallelRank);
    variant.reduced_rank = variant.has_elements() ? rank_class(geometry.space.reduced, kUsualReducedRank) : 0;
    geometry.groups = DivideUp(geometry.space.rows(), rows_of_group);
    geometries_.push_back(std::move(geometry));
  }

  void AddUntiled(const std::optional<Space>& space) {
    if (space) {
      Add(WithSlots(*space, Shape::kPointwise, 1), target_.group_size);
    }
  }

  void ArrangePointwise(Space space) {
    const int slots = SlotsAlong(space, space.parallel[0], space.rows() >= kLeastPointsToCutEdges);
    AddUntiled(CutEdge(space, 0, slots));
    Geometry geometry = WithSlots(space, Shape::kPointwise, slots);
    const int steps = std::clamp(std::min(kPointwisePoints, routine_.most_points) / slots, 1, kMostSteps);
    geometry.variant.steps = steps;
    Add(std::move(geometry), int64_t{target_.group_size} * steps);
  }

  // The outer dimension along which a load's elements lie side by side, if tiles can span it, or else 0.
  size_t CrossedDimension(const Space& space) const {
    const Dimension& inner = space.parallel[0];
    constexpr int kSide = kTransposingSide;
    if (routine_.most_points < kSide * kSide || inner.size < 2 * kSide) {
      return 0;
    }
    for (const vm::Instruction& access : routine_.accesses) {
      if (access.opcode != NPUKIT_OP_LOAD || std::abs(inner.strides[access.map]) <= 1) {
        continue;
      }
      for (size_t d = 1; d < space.parallel.size(); ++d) {
        const Dimension& outer = space.parallel[d];
        const bool has_edges = inner.size % kSide != 0 || outer.size % (kSide * kSide) != 0;
        if (outer.strides[access.map] == 1 && outer.size >= kSide * kSide &&
            (!has_edges || space.rows() >= kLeastPointsToCutEdges)) {
          return d;
        }
      }
    }
    return 0;
  }

  // Each thread transposes a square in its registers. A few neighbouring threads go along the crossed dimension, and
  // the rest along the inner one, so that loads and stores both fill whole sectors with no shared memory.
  void ArrangeTransposing(Space space, size_t d) {
    constexpr int kSide = kTransposingSide;
    AddUntiled(CutEdge(space, d, kSide * kSide));
    AddUntiled(CutEdge(space, 0, kSide));
    Geometry geometry = WithSlots(space, Shape::kTransposing, kSide);
    geometry.variant.steps = kSide;
    const Dimension& crossed = space.parallel[d];
    for (size_t map = 0; map < space.offsets.size(); ++map) {
      geometry.variant.crossing_maps |= IsPacked(space, crossed, map, kSide) ? MapBit(map) : 0;
    }
    geometry.step_strides = crossed.strides;

    const bool is_small = vm::SizeOf(leading_->dtype) < 4;
    const int neighbours = is_small && crossed.size % (2 * kSide * kSide) == 0 ? 2 * kSide : kSide;
    Dimensions& parallel = geometry.space.parallel;
    parallel.erase(parallel.begin() + d);
    parallel.insert(parallel.begin() + 1, crossed.InRunsOf(kSide * neighbours));
    parallel.insert(parallel.begin(), {neighbours, crossed.InRunsOf(kSide).strides});
    Add(std::move(geometry), target_.group_size);
  }

  // Whether neighbouring rows are closer in memory than neighbouring elements.
  bool AreRowsAdjacent(const Space& space) const {
    if (leading_ == nullptr || space.parallel.empty() || space.parallel[0].strides[leading_->map] == 0) {
      return false;
    }
    const int64_t element_stride = space.reduced.empty() ? 0 : std::abs(space.reduced[0].strides[leading_->map]);
    return element_stride == 0 || std::abs(space.parallel[0].strides[leading_->map]) < element_stride;
  }

  int64_t StepBytes(const Variant& variant) const { return variant.slots * vm::SizeOf(leading_->dtype); }

  // Enough for one tile each, but no more than a warp where there are rows enough to fill the device.
  int64_t LanesFor(const Geometry& geometry, bool rows_are_adjacent) const {
    const Variant& variant = geometry.variant;
    const int64_t rows = geometry.space.rows();
    const int64_t elements = geometry.space.elements();
    const int64_t tiles = DivideUp(elements, variant.steps);
    const int64_t full_device = target_.compute_units * kGroupsOfUnit * target_.group_size;
    int64_t lanes = std::min<int64_t>(CeilPowerOfTwo(tiles), target_.group_size);
    if (rows_are_adjacent) {
      const int64_t neighbours = std::min(CeilPowerOfTwo(rows), std::min(kWarp, kLineBytes / StepBytes(variant)));
      lanes = std::clamp<int64_t>(target_.group_size / neighbours, 1, lanes);
    }
    if (variant.points() > 1 && routine_.has_several_passes && lanes >= tiles) {
      return lanes;
    }
    const bool is_short = variant.slots == 1 && elements <= kMostShortRow;
    const int64_t fewest = rows_are_adjacent || is_short ? 1 : kWarp;
    // A later pass should find the row in the cache, so it must not take long.
    const auto may_halve = [&] { return !routine_.has_several_passes || tiles < lanes * kLeastTurnsOfPart; };
    while (lanes > fewest && rows * (lanes / 2) >= full_device && may_halve()) {
      lanes /= 2;
    }
    return lanes;
  }

  void ArrangeRows(const Space& space) {
    const bool rows_are_adjacent = AreRowsAdjacent(space);
    const int64_t least_elements = rows_are_adjacent ? kLeastTiledColumn : kLeastTiledRow;
    const bool is_large = space.elements() >= least_elements || space.rows() * space.elements() >= kLeastTiledPoints;
    const Dimensions& inner = rows_are_adjacent ? space.parallel : space.reduced;
    const int slots = is_large && leading_ != nullptr && !inner.empty() ? SlotsAlong(space, inner[0]) : 1;
    Geometry geometry = WithSlots(space, rows_are_adjacent && slots > 1 ? Shape::kColumns : Shape::kRows, slots);
    Variant& variant = geometry.variant;
    if (is_large) {
      // The lanes of a scan meet once for each step.
      const int most_steps = routine_.facts.has_scans ? 2 : 2 * kMostSteps;
      variant.steps = std::clamp(routine_.most_points / slots, 1, most_steps);
    }

    int64_t lanes = LanesFor(geometry, rows_are_adjacent);
    if (variant.shape == Shape::kRows && slots > 1 && geometry.space.elements() > 1) {
      lanes = std::max<int64_t>(lanes, std::min(kSectorBytes / kPackBytes, target_.group_size));
    }
    geometry.lane_bits = Log2(lanes);
    geometry.lane_shift = rows_are_adjacent ? Log2(target_.group_size / lanes) : 0;
    variant.holds_row = is_large && routine_.has_several_passes && geometry.turns() == 1;
    // It is a class of its own only for scans, whose lanes meet inside the loop.
    variant.has_lanes = lanes > 1 || !routine_.facts.has_scans;
    Add(std::move(geometry), target_.group_size / lanes);
  }

  const Routine& routine_;
  const std::span<const uint64_t> addresses_;
  const Target& target_;
  const vm::Instruction* leading_ = nullptr;
  std::vector<Geometry> geometries_;
};

}  // namespace

int64_t Geometry::turns() const { return DivideUp(space.elements(), int64_t{variant.steps} << lane_bits); }

std::vector<Geometry> Arrange(const Routine& routine, const Space& space, std::span<const uint64_t> addresses,
                              const Target& target) {
  return Arranger(routine, addresses, target).Arrange(space);
}

int64_t PartSizeFor(const Routine& routine, const Geometry& whole, const Target& target) {
  const auto needs_stage = [](const vm::Instruction& i) {
    return IsFold(i) || (vm::HasEffect(i.opcode) && i.scope != NPUKIT_ELEMENT);
  };
  int64_t turns = kLeastTurnsOfPart;
  if (std::ranges::any_of(routine.code(), needs_stage)) {
    if (whole.groups >= 2 * target.compute_units || whole.turns() < kLeastTurnsToSplit) {
      return 0;
    }
    const int64_t parts = DivideUp(target.compute_units * kGroupsOfUnit, whole.groups);
    turns = std::max(DivideUp(whole.turns(), parts), turns);
  } else if (whole.turns() <= turns) {
    return 0;
  }
  const int64_t steps = turns * whole.variant.steps << whole.lane_bits;
  const int64_t elements = whole.variant.shape == Shape::kRows ? steps * whole.variant.slots : steps;
  // Each stage may have another number of slots.
  return std::min(DivideUp(elements, kPackBytes) * kPackBytes, kLargestPart);
}

}  // namespace npukit::codegen

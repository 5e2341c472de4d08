#include "core/drivers/host/machine.h"

#include <algorithm>
#include <cstring>

#include "core/drivers/host/memory.h"

namespace npukit::host {
namespace {

// Values, as a matrix of elements of their width.
Matrix Bits(const void* values, DType type, int64_t rows, int64_t columns, int64_t row_stride, int64_t column_stride) {
  auto* data = static_cast<std::byte*>(const_cast<void*>(values));
  return {data, ValueSize(type) == 8 ? NPUKIT_INT64 : NPUKIT_INT32, rows, columns, row_stride, column_stride};
}

template <class T>
bool HasZero(Tile tile, size_t count) {
  const T* values = static_cast<const T*>(tile.data);
  return std::count(values, values + (tile.is_splat() ? 1 : count), 0);
}

}  // namespace

Machine::Machine(const ScheduledProgram& program, const Layout& layout, const npukit_launch& launch)
    : program_(program),
      layout_(layout),
      launch_(launch),
      schedule_(layout.tiles_per_group == 1 ? program.resident : program.streaming) {
  thread_local Scratch scratch;
  // The extra lanes take the overrun of a loop, and keep registers out of each other's cache sets.
  register_size_ = 8 * (RoundUp(layout.blocks[layout.outer] * layout.blocks[layout.inner], kLanes) + kLanes);
  const size_t size = register_size_ * (schedule_.registers + 1 + program.totals.size());
  registers_ = scratch.Reserve(size + schedule_.registers * sizeof(Tile));
  tiles_ = reinterpret_cast<Tile*>(registers_ + size);
  std::fill_n(index_, layout.rank + 1, 0);
  Run(schedule_.uniform_steps, {1, 1, 1});
}

void Machine::RunGroups(int64_t begin, int64_t end) {
  Seek(0, layout_.parallel_rank, begin);
  for (int64_t group = begin; group < end; ++group, Advance(0, layout_.parallel_rank)) {
    EnterGroup();
    for (const Pass& pass : schedule_.passes) {
      BeginPass(pass);
      RunTiles(pass, 0, layout_.tiles_per_group);
    }
    FinishGroup();
  }
}

void Machine::SeekGroup(int64_t group) {
  Seek(0, layout_.parallel_rank, group);
  EnterGroup();
}

void Machine::EnterGroup() {
  rows_.outer = layout_.is_parallel(layout_.outer) ? Extent(layout_.outer) : 1;
  rows_.inner = layout_.is_parallel(layout_.inner) ? Extent(layout_.inner) : 1;
  rows_.count = rows_.outer * rows_.inner;
}

void Machine::BeginPass(const Pass& pass) {
  Run(pass.row_steps, rows_);
  for (const int i : pass.totals) {
    const Total& kind = program_.totals[i];
    if (rows_.count == 1) {
      std::memcpy(total(i), &kind.identity, sizeof kind.identity);
    } else {
      Spell(Tile::Splat(&kind.identity), TotalType(kind.type), rows_.count, total(i));
    }
  }
}

void Machine::RunTiles(const Pass& pass, int64_t begin, int64_t end) {
  Seek(layout_.parallel_rank, layout_.rank, begin);
  for (int64_t tile = begin; tile < end; ++tile, Advance(layout_.parallel_rank, layout_.rank)) {
    const int64_t outer = Extent(layout_.outer), inner = Extent(layout_.inner);
    Run(pass.element_steps, {outer, inner, size_t(outer * inner)});
  }
}

void Machine::Seek(int begin, int end, int64_t position) {
  for (int d = end - 1; d >= begin; --d) {
    index_[d] = 0;
    if (position == 0) continue;
    const int64_t count = CeilDiv(layout_.sizes[d], layout_.blocks[d]);
    index_[d] = position % count * layout_.blocks[d];
    position /= count;
  }
}

void Machine::Advance(int begin, int end) {
  for (int d = end - 1; d >= begin && (index_[d] += layout_.blocks[d]) >= layout_.sizes[d]; --d) index_[d] = 0;
}

void Machine::Run(const std::vector<TileStep>& steps, const Shape& shape) {
  for (const TileStep *next = steps.data(), *end = next + steps.size(); next != end; ++next) {
    const TileStep& step = *next;
    switch (step.action) {
      case Action::kDivide: CheckDivisor(step, shape); [[fallthrough]];
      case Action::kLoop: next += RunLoop(step, shape); break;
      case Action::kLink: next += RunLinks(next, shape) - 1; break;
      case Action::kLoad: Load(step, shape); break;
      case Action::kWrite: Write(step, shape); break;
      case Action::kConstant: Splat(step, step.instruction.immediate); break;
      case Action::kScalar: Splat(step, launch_.scalars[step.instruction.slot]); break;
      case Action::kIndex: Index(step, shape); break;
      case Action::kCheckIndex: CheckIndex(step, shape); break;
      case Action::kAssert: Assert(step, shape); break;
      case Action::kExpand: Expand(step, shape); break;
      case Action::kFold:
      case Action::kScan: Fold(step, shape); break;
      case Action::kTotal: ReadTotal(step, shape);
    }
  }
}

void Machine::ReadTotal(const TileStep& step, const Shape& shape) {
  if (shape.count == 1) {
    vm::Scalar value;
    std::memcpy(&value, total(step.total), sizeof value);
    return Splat(step, step.instruction.dtype == NPUKIT_FLOAT32 ? vm::Scalar{.f32 = float(value.f64)} : value);
  }
  const Tile totals = Tile::Dense(total(step.total));
  step.loop(Register(step.out), &totals, shape.count);
  tiles_[step.out] = Tile::Dense(Register(step.out));
}

// Returns whether it did the work of the next step too.
bool Machine::RunLoop(const TileStep& step, const Shape& shape) {
  Tile args[3];
  size_t dense = 0;
  for (int i = 0; i < 3 && vm::HasArg(step.instruction, i); ++i) dense |= (args[i] = Arg(step, i)).mask;
  if (!dense) {
    step.loop(Register(step.out), args, 1);
    Splat(step);
    return false;
  }
  void* place = step.feeds_store ? PlaceToStore((&step)[1], shape, false) : nullptr;
  void* out = place ? place : Register(step.out);
  lookahead_.Advance(48);
  step.loop(out, args, shape.count);
  tiles_[step.out] = Tile::Dense(out);
  return place;
}

// Returns how many steps it did the work of.
int Machine::RunLinks(const TileStep* steps, const Shape& shape) {
  Link links[3 * kLongestChain], *link = links;
  const int length = steps->links_left;
  int held = NPUKIT_NO_VALUE;
  void* place = nullptr;
  bool sums = false;
  for (const TileStep& step : std::span(steps, length)) {
    Tile args[3] = {};
    size_t dense = 0;
    int position = -1;
    for (int i = 0; i < 3 && vm::HasArg(step.instruction, i); ++i) {
      dense |= (args[i] = Arg(step, i)).mask;
      if (step.instruction.args[i] == held) position = i;
    }
    if (!dense) {  // Its loop computes a whole vector.
      step.loop(Register(step.out), args, 1);
      tiles_[step.out] = Tile::Splat(Register(step.out));
      continue;
    }
    if (position < 0) *link++ = {LinkCode(NPUKIT_OP_LOAD, 0), {args[position = 0]}};
    *link++ = {LinkCode(step.instruction.opcode, position), {args[position == 0], args[position == 2 ? 1 : 2]}};
    if (step.feeds_store) place = PlaceToStore((&step)[1], shape, true);
    const Tile out = tiles_[held = step.out] = Tile::Dense(place ? place : Register(step.out));
    sums = step.feeds_sum && rows_.count == 1;
    if (step.kept || step.feeds_sum != sums) *link++ = {LinkCode(NPUKIT_OP_STORE, 0), {out}};
  }
  if (link == links) return length;
  const float sum = RunChain({links, link}, shape.count, sums, lookahead_);
  if (sums) *static_cast<double*>(total(steps[length].total)) += sum;
  return length + (place || sums);
}

void Machine::CheckDivisor(const TileStep& step, const Shape& shape) {
  const auto has_zero = step.instruction.dtype == NPUKIT_INT64 ? HasZero<int64_t> : HasZero<int32_t>;
  if (has_zero(Arg(step, 1), shape.count)) Raise(NPUKIT_FAULT_DIVISION);
}

void Machine::Assert(const TileStep& step, const Shape& shape) {
  if (HasZero<int32_t>(Arg(step, 0), shape.count)) Raise(NPUKIT_FAULT_ASSERTION, step.instruction.immediate.i);
}

void Machine::CheckIndex(const TileStep& step, const Shape& shape) {
  static constexpr int32_t kTrue = 1;
  const Tile indices = Arg(step, 0), sizes = Arg(step, 1);
  const Tile enabled = vm::HasArg(step.instruction, 2) ? Arg(step, 2) : Tile::Splat(&kTrue);
  auto* out = static_cast<int32_t*>(Register(step.out));
  const size_t count = indices.mask | sizes.mask | enabled.mask ? shape.count : 1;
  const int64_t flip = step.instruction.mode ? -1 : 0;
  bool all = true;
  for (size_t i = 0; i < count; ++i) {
    const int64_t index = indices.at<int64_t>(i), size = sizes.at<int64_t>(i), distance = index ^ (index >> 63 & flip);
    const bool inside = distance >= 0 && distance < size;
    if (!inside && enabled.at<int32_t>(i)) [[unlikely]]
      Raise(NPUKIT_FAULT_INDEX, index, size);
    all &= out[i] = inside & enabled.at<int32_t>(i);
  }
  tiles_[step.out] = Tile::Dense(out);
  if (all || count == 1) Splat(step);
}

void Machine::Index(const TileStep& step, const Shape& shape) {
  const int64_t* strides = layout_.strides[step.instruction.map];
  const int64_t outer = strides[layout_.outer], inner = strides[layout_.inner], start = Origin(step.instruction.map);
  if ((shape.outer == 1 || outer == 0) && (shape.inner == 1 || inner == 0)) return Splat(step, {.i = start});
  FillIndex(DType(step.instruction.dtype), Register(step.out), shape.outer, shape.inner, start, outer, inner);
  tiles_[step.out] = Tile::Dense(Register(step.out));
}

void Machine::Expand(const TileStep& step, const Shape& shape) {
  const Tile rows = tiles_[step.out] = Arg(step, 0);
  if (rows.is_splat() || shape.count == rows_.count) return;
  const auto type = DType(step.instruction.dtype);
  const bool by_columns = layout_.by_columns;
  ReadMatrix(Bits(rows.data, type, shape.outer, shape.inner, !by_columns && rows_.count > 1, by_columns),
             Register(step.out), shape.inner);
  tiles_[step.out] = Tile::Dense(Register(step.out));
}

void Machine::Fold(const TileStep& step, const Shape& shape) {
  const Total& kind = program_.totals[step.total];
  const void* values = Spell(Arg(step, 0), kind.type, shape.count, Register(step.out));
  // Part of one long row is folded as a single line.
  const bool one_line = !layout_.by_columns && rows_.count == 1, across = shape.count == rows_.count;
  const size_t rows = one_line || across ? 1 : shape.outer, columns = one_line || across ? shape.count : shape.inner;
  const bool by_columns = layout_.by_columns || across;
  if (step.action == Action::kFold) {
    return (by_columns ? kind.folds.columns : kind.folds.rows)(total(step.total), values, rows, columns);
  }
  kind.folds.scan(Register(step.out), total(step.total), values, rows, columns, by_columns);
  tiles_[step.out] = Tile::Dense(Register(step.out));
}

int64_t Machine::Origin(int map) const {
  uint64_t origin = vm::MapOf(launch_, map)[0];
  for (int d = 0; d < layout_.rank; ++d) origin += uint64_t(layout_.strides[map][d]) * index_[d];
  return origin;
}

void Machine::Splat(const TileStep& step) {
  uint64_t bits;
  std::memcpy(&bits, Register(step.out), sizeof bits);
  Splat(step, {.i = int64_t(bits)});
}

void Machine::Splat(const TileStep& step, vm::Scalar value) {
  const uint64_t bits = ValueSize(step.instruction.dtype) == 8 ? value.i : uint32_t(value.i) * 0x100000001u;
  program_.splatter(Register(step.out), bits);
  tiles_[step.out] = Tile::Splat(Register(step.out));
}

const void* Machine::Spell(Tile tile, DType type, size_t count, void* room) {
  if (!tile.is_splat()) return tile.data;
  ReadMatrix(Bits(tile.data, type, 1, count, 0, 0), room, count);
  return room;
}

void Machine::Raise(npukit_fault_kind kind, int64_t value, int64_t limit) {
  if (fault_.kind == NPUKIT_NO_FAULT) fault_ = {kind, 0, launch_.id, value, limit};
}

}  // namespace npukit::host

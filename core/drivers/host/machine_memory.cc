// The machine's loads and stores. A tile that is one strided window on its buffer moves by vector, or not at all.
#include <cstring>

#include "core/drivers/host/machine.h"
#include "core/drivers/host/memory.h"
#include "core/vm/arithmetic.h"

namespace npukit::host {
namespace {

alignas(kVectorBytes) constexpr int64_t kZeros[kVectorBytes / 8] = {};
constexpr int32_t kTrue = 1;

// Calls `visit` with a null pointer to an integer as wide as the dtype.
template <class Visit>
void WithWidth(int dtype, Visit visit) {
  switch (vm::SizeOf(dtype)) {
    case 1: return visit(static_cast<uint8_t*>(nullptr));
    case 2: return visit(static_cast<uint16_t*>(nullptr));
    case 4: return visit(static_cast<uint32_t*>(nullptr));
    default: return visit(static_cast<uint64_t*>(nullptr));
  }
}

// Most tiles lie wholly on one side of a mask.
Tile Simplified(Tile predicate, size_t count) {
  if (predicate.is_splat()) return predicate;
  const auto* flags = static_cast<const int32_t*>(predicate.data);
  if (std::memcmp(flags, flags + 1, (count - 1) * sizeof *flags) != 0) return predicate;
  return Tile::Splat(flags[0] ? static_cast<const void*>(&kTrue) : kZeros);
}

Matrix Line(void* data, int dtype, size_t count) {
  return {static_cast<std::byte*>(data), DType(dtype), 1, int64_t(count), 0, 1};
}

}  // namespace

struct Machine::Window {
  Matrix matrix;  // Its data is null unless the tile is a window that lies inside the buffer.
  int64_t origin;
  Tile offsets = Tile::Splat(kZeros), enabled = Tile::Splat(&kTrue);

  bool disabled() const { return enabled.is_splat() && !enabled.at<int32_t>(0); }
  bool in_place(bool exactly) const {
    return IsPlain(matrix.dtype) && matrix.is_dense() && (exactly || matrix.rows * matrix.columns % kLanes == 0);
  }
};

[[gnu::always_inline]] inline Machine::Window Machine::Locate(const vm::Instruction& access, const Shape& shape) const {
  const npukit_buffer& buffer = launch_.buffers[access.slot];
  const int64_t* strides = layout_.strides[access.map];
  Window window = {
      {nullptr, DType(access.dtype), shape.outer, shape.inner, strides[layout_.outer], strides[layout_.inner]},
      Origin(access.map)};
  int64_t first = window.origin;
  if (vm::IsGuarded(access)) {
    if (vm::HasArg(access, 1)) window.offsets = tiles_[access.args[1]];
    if (vm::HasArg(access, 2)) window.enabled = Simplified(tiles_[access.args[2]], shape.count);
    if (!window.offsets.is_splat()) return window;
    first = uint64_t(first) + window.offsets.at<int64_t>(0);
    __int128 least = first, greatest = first;
    for (const __int128 reach : {__int128{window.matrix.row_stride} * (shape.outer - 1),
                                 __int128{window.matrix.column_stride} * (shape.inner - 1)}) {
      (reach < 0 ? least : greatest) += reach;
    }
    if (least < 0 || (greatest + 1) * vm::SizeOf(access.dtype) > buffer.extent) return window;
  }
  window.matrix.data = AddressOf(buffer) + first * vm::SizeOf(access.dtype);
  return window;
}

// Calls `visit(i, address)` for each element of the tile that is enabled and inside the buffer.
template <class Visit>
void Machine::ForEachElement(const vm::Instruction& access, const Window& window, Visit visit) {
  const npukit_buffer& buffer = launch_.buffers[access.slot];
  std::byte* const data = AddressOf(buffer);
  const uint64_t size = vm::SizeOf(access.dtype), count = buffer.extent / size;
  const Window w = window;  // A copy, which the visitor's stores cannot change.
  size_t i = 0;
  for (int64_t row = 0; row < w.matrix.rows; ++row) {
    uint64_t mapped = w.origin + uint64_t(row) * w.matrix.row_stride;
    for (int64_t column = 0; column < w.matrix.columns; ++column, ++i, mapped += w.matrix.column_stride) {
      if (!w.enabled.at<int32_t>(i)) continue;
      const uint64_t position = mapped + w.offsets.at<int64_t>(i);
      if (position < count) [[likely]] {
        visit(i, data + position * size);
      } else {
        Raise(NPUKIT_FAULT_BOUNDS, position, count);
      }
    }
  }
}

void Machine::LookPast(const vm::Instruction& access, const Matrix& window) {
  // A window that starts where its map does is a broadcast one, or the first, which shows no direction yet.
  if (!layout_.looks_ahead || Origin(access.map) == vm::MapOf(launch_, access.map)[0]) return;
  const int64_t size = vm::SizeOf(window.dtype);
  if (window.is_dense()) return lookahead_.Follow(window.data, window.rows * window.columns * size);
  // The CPU's own prefetcher loses track of the many short runs of a transposing tile.
  if (!layout_.transposes) return;
  const Matrix next = window.Submatrix(0, 2 * window.columns, window.rows, window.columns);
  const Matrix runs = next.column_stride == 1 ? next : next.Transposed();
  for (int64_t run = 0; runs.column_stride == 1 && run < runs.rows; ++run) {
    const std::byte* start = runs.data + run * runs.row_stride * size;
    for (int64_t i = 0; i < runs.columns * size; i += Lookahead::kLine) __builtin_prefetch(start + i, 0, 2);
    __builtin_prefetch(start + runs.columns * size - 1, 0, 2);
  }
}

void* Machine::PlaceToStore(const TileStep& store, const Shape& shape, bool exactly) {
  const Window window = Locate(store.instruction, shape);
  if (!window.in_place(exactly)) return nullptr;
  LookPast(store.instruction, window.matrix);
  return window.matrix.data;
}

void Machine::Load(const TileStep& step, const Shape& shape) {
  const vm::Instruction& access = step.instruction;
  const Window window = Locate(access, shape);
  const Matrix& source = window.matrix;
  void* out = Register(step.out);
  if (window.disabled()) return Splat(step, {.i = 0});
  tiles_[step.out] = Tile::Dense(out);

  if (!source.data) {
    void* gathered = IsPlain(access.dtype) ? out : Spare();
    std::memset(gathered, 0, shape.count * vm::SizeOf(access.dtype));
    WithWidth(access.dtype, [&]<class T>(T*) {
      ForEachElement(access, window, [&](size_t i, void* at) { static_cast<T*>(gathered)[i] = *static_cast<T*>(at); });
    });
    if (gathered != out) ReadMatrix(Line(gathered, access.dtype, shape.count), out, shape.count);
    return;
  }

  if (source.is_constant() && window.enabled.is_splat()) return Splat(step, vm::ReadElement(source.dtype, source.data));
  LookPast(access, source);
  if (window.in_place(step.read_exactly && window.enabled.is_splat()) && !step.must_copy) {
    tiles_[step.out].data = source.data;
  } else {
    ReadMatrix(source, out, shape.inner);
  }
  if (!window.enabled.is_splat()) {
    const Tile args[] = {window.enabled, tiles_[step.out], Tile::Splat(kZeros)};
    step.loop(out, args, shape.count);
    tiles_[step.out].data = out;
  }
}

void Machine::Write(const TileStep& step, const Shape& shape) {
  const vm::Instruction& access = step.instruction;
  const Window window = Locate(access, shape);
  const Matrix& target = window.matrix;
  const DType dtype = target.dtype, type = vm::ValueType(dtype);
  if (window.disabled()) return;
  const void* values = Spell(Arg(step, 0), type, shape.count, Register(step.out));
  const bool whole = target.data && window.enabled.is_splat();

  if (access.opcode == NPUKIT_OP_STORE) {
    if (whole && shape.count == 1 && IsPlain(dtype)) {
      return WithWidth(dtype, [&]<class T>(T*) { std::memcpy(target.data, values, sizeof(T)); });
    }
    if (whole) return LookPast(access, target), WriteMatrix(target, values, shape.inner);
    if (!IsPlain(dtype)) {
      WriteMatrix(Line(Spare(), dtype, shape.count), values, shape.count);
      values = Spare();
    }
    return WithWidth(dtype, [&]<class T>(T*) {
      ForEachElement(access, window,
                     [&](size_t i, void* at) { *static_cast<T*>(at) = static_cast<const T*>(values)[i]; });
    });
  }

  if (whole && (target.is_dense() || (target.rows == 1 && target.column_stride != 0))) {  // No place comes twice.
    ReadMatrix(target, Spare(), shape.inner);
    const Tile args[] = {Tile::Dense(Spare()), Tile::Dense(values)};
    step.loop(Spare(), args, shape.count);
    WriteMatrix(target, Spare(), shape.inner);
  } else if (dtype == NPUKIT_FLOAT32 && access.mode == NPUKIT_SUM) {
    ForEachElement(access, window,
                   [&](size_t i, void* at) { *static_cast<float*>(at) += static_cast<const float*>(values)[i]; });
  } else {
    const DType bits = type == NPUKIT_BOOL ? NPUKIT_INT32 : type;
    ForEachElement(access, window, [&](size_t i, void* at) {
      const vm::Scalar term = vm::ReadElement(bits, static_cast<const std::byte*>(values) + i * ValueSize(type));
      vm::WriteElement(dtype, vm::Evaluate(vm::kCombines[access.mode].opcode, type, vm::ReadElement(dtype, at), term),
                       at);
    });
  }
}

}  // namespace npukit::host

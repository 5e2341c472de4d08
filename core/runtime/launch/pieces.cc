#include "core/runtime/launch/pieces.h"

#include <numeric>

#include "core/runtime/device/fallback_policy.h"
#include "core/runtime/launch/bindings.h"
#include "core/runtime/launch/caches.h"
#include "core/runtime/memory/caching_allocator.h"
#include "core/runtime/memory/copies.h"
#include "core/vm/float_mode.h"
#include "core/vm/interpreter.h"
#include "core/vm/merging.h"

namespace npukit::runtime {
namespace {

// Past this many, going through the host is quicker.
constexpr int64_t kMostCopies = 4096;

// What a piece is for: its last instruction before the store of its result.
const vm::Instruction& PurposeOf(const npukit_program& program) {
  const auto code = vm::Instructions(program);
  const bool ends_with_result = code.back().opcode == NPUKIT_OP_STORE && !vm::IsGuarded(code.back());
  return ends_with_result ? code[code.size() - 2] : code.back();
}

// As a launch holds them.
Numbers Joined(const std::vector<Numbers>& maps) {
  Numbers joined;
  for (const Numbers& map : maps) {
    joined.insert(joined.end(), map.begin(), map.end());
  }
  return joined;
}

// The value of a map at the point with this row-major position.
int64_t OffsetAt(const Numbers& map, std::span<const int64_t> sizes, int64_t position) {
  int64_t offset = map[0];
  for (int64_t d = std::ssize(sizes) - 1; d >= 0; --d) {
    offset += position % sizes[d] * map[1 + d];
    position /= sizes[d];
  }
  return offset;
}

}  // namespace

bool Space::is_contiguous() const {
  return sizes.size() == 1 && std::ranges::all_of(maps, [](const Numbers& map) { return map[1] == 1; });
}

int64_t ProductOf(std::span<const int64_t> sizes) {
  return std::reduce(sizes.begin(), sizes.end(), int64_t{1}, std::multiplies());
}

Numbers DenseMap(const Numbers& sizes) {
  Numbers map(1 + sizes.size());
  std::exclusive_scan(sizes.rbegin(), sizes.rend(), map.rbegin(), int64_t{1}, std::multiplies());
  return map;
}

Space Merged(const Numbers& sizes, const std::vector<Numbers>& maps) {
  const Numbers joined_maps = Joined(maps);
  npukit_launch launch{};
  launch.rank = sizes.size();
  launch.parallel_rank = launch.rank;
  launch.sizes = sizes.data();
  launch.maps = joined_maps.data();
  const vm::MergedSpace merged(launch, int(maps.size()));

  const bool is_one_point = merged.rank == 0;
  Space space;
  space.sizes = is_one_point ? Numbers{1} : Numbers(merged.sizes, merged.sizes + merged.rank);
  for (size_t m = 0; m < maps.size(); ++m) {
    Numbers map = is_one_point ? Numbers{1} : Numbers(merged.strides[m], merged.strides[m] + merged.rank);
    map.insert(map.begin(), maps[m][0]);
    space.maps.push_back(std::move(map));
  }
  return space;
}

void WriteConversion(vm::Builder& piece, vm::DType from, vm::DType to) {
  piece.Store({1, 1, to}, piece.Load({0, 0, from}));
}

Dense PieceRunner::New(vm::DType dtype, int64_t count) {
  constexpr uint32_t kAccess = NPUKIT_READ | NPUKIT_WRITE;
  const uint64_t size = count * vm::SizeOf(dtype);
  if (size == 0) {
    return {Location{}.Buffer(0, kAccess), nullptr};
  }
  const std::shared_ptr<Block> block = AllocateOn(stream_, size);
  return {block->location().Buffer(size, kAccess), block};
}

Dense PieceRunner::Fill(vm::DType type, vm::Scalar value, int64_t count) {
  Dense filled = New(type, count);
  vm::Builder piece;
  piece.Store({0, 0, type}, piece.Argument(0, type));
  Run(piece, {filled}, {.sizes = {count}, .maps = {{0, 1}}}, value);
  return filled;
}

Dense PieceRunner::Convert(const Dense& values, vm::DType from, vm::DType to, int64_t count) {
  if (from == to) {
    return values;
  }
  Dense converted = New(to, count);
  vm::Builder piece;
  WriteConversion(piece, from, to);
  Run(piece, {values, converted}, {.sizes = {count}, .maps = {{0, 1}, {0, 1}}});
  return converted;
}

void PieceRunner::Move(vm::DType dtype, const Numbers& sizes, const npukit_buffer& to, const Numbers& to_map,
                       npukit_buffer from, const Numbers& from_map) {
  const Space space = Merged(sizes, {from_map, to_map});
  const auto try_copies = [&] { return TryCopies(vm::SizeOf(dtype), space, from, to); };
  if (space.is_contiguous() && try_copies()) {
    return;
  }
  from.access = NPUKIT_READ;
  vm::Builder piece;
  WriteConversion(piece, dtype, dtype);
  Run(piece, {{from, nullptr}, {to, nullptr}}, space, {}, try_copies);
}

// One for each run of adjacent elements.
bool PieceRunner::TryCopies(int element_size, const Space& space, const npukit_buffer& from, const npukit_buffer& to) {
  const Numbers& from_map = space.maps[0];
  const Numbers& to_map = space.maps[1];
  std::span<const int64_t> outer_sizes = space.sizes;
  int64_t run_length = 1;
  if (from_map.back() == 1 && to_map.back() == 1) {
    run_length = outer_sizes.back();
    outer_sizes = outer_sizes.first(outer_sizes.size() - 1);
  }
  const int64_t runs = ProductOf(outer_sizes);
  if (runs > kMostCopies) {
    return false;
  }
  for (int64_t run = 0; run < runs; ++run) {
    const Location source = At(from, OffsetAt(from_map, outer_sizes, run) * element_size);
    const Location target = At(to, OffsetAt(to_map, outer_sizes, run) * element_size);
    CopyOnDevice(stream_, target, source, run_length * element_size);
  }
  return true;
}

void PieceRunner::Run(const vm::Builder& piece, const std::vector<Dense>& operands, const Space& space,
                      vm::Scalar scalar, const std::function<bool()>& otherwise) {
  const auto parallel_rank = uint16_t(space.sizes.size() - space.reduced_rank);
  if (ProductOf(std::span(space.sizes).first(parallel_rank)) == 0) {
    return;
  }
  const Numbers maps = Joined(space.maps);
  std::vector<npukit_buffer> buffers(operands.size());
  std::ranges::transform(operands, buffers.begin(), &Dense::buffer);
  const auto loaded = LoadProgram(stream_.device, *op_.name, piece.program());
  Command command = {.op = op_,
                     .action = ProgramLaunch{loaded.get(), parallel_rank, space.sizes, maps},
                     .buffers = buffers,
                     .scalars = {&scalar, loaded->program.scalar_count}};
  const OwnedBlock workspace = Bind(stream_, command);
  const bool is_deterministic = command.As<ProgramLaunch>()->IsDeterministic();
  const Refusal refusal = stream_.Submit(command);
  if (!refusal) {
    is_deterministic_ = is_deterministic_ && is_deterministic;
    return;
  }
  if (otherwise && otherwise()) {
    return;
  }
  Interpret(command, *refusal);
}

void PieceRunner::Interpret(const Command& command, const std::string& reason) {
  const npukit_program& program = command.As<ProgramLaunch>()->program->program;
  const std::span<const npukit_buffer> buffers = command.buffers;
  Name& name = Intern("instruction::" + std::string(vm::kOpcodes[PurposeOf(program).opcode].name));
  CountFallback(name, op_.name->text + " needs it, and " + reason);
  const std::function<void()> run = [&] {
    std::vector<std::vector<std::byte>> staged;
    std::vector<std::byte*> memory;
    for (const npukit_buffer& buffer : buffers) {
      staged.emplace_back(buffer.extent);
      memory.push_back(staged.back().data());
      CopyToHost(stream_, memory.back(), At(buffer), buffer.extent, false);
    }
    const vm::DefaultFloatMode mode;
    const npukit_fault fault = vm::Interpret(program, command.AbiLaunch(), memory.data());
    for (size_t i = 0; i < buffers.size(); ++i) {
      if (buffers[i].access & NPUKIT_WRITE) {
        CopyToDevice(stream_, At(buffers[i]), memory[i], buffers[i].extent);
      }
    }
    stream_.device.PostFault(fault);
  };
  stream_.Submit({.op = {&name}, .action = HostFallback{&run}, .buffers = buffers});
}

}  // namespace npukit::runtime

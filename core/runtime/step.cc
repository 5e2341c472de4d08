#include "core/runtime/step.h"

#include <numeric>

#include "core/vm/float_mode.h"
#include "core/vm/interpreter.h"

namespace npukit::runtime {
namespace {

// Past this many, going through the host is quicker.
constexpr int64_t kMostCopies = 4096;

// What a step is for: its last instruction before the store of its result.
const vm::Instruction& PurposeOf(const npukit_program& program) {
  const auto code = vm::Instructions(program);
  return code.back().opcode == NPUKIT_OP_STORE && !vm::IsGuarded(code.back()) ? code[code.size() - 2] : code.back();
}

}  // namespace

bool Space::is_contiguous() const {
  return sizes.size() == 1 && std::ranges::all_of(maps, [](const Numbers& map) { return map[1] == 1; });
}

Numbers DenseMap(const Numbers& sizes) {
  Numbers map(1 + sizes.size());
  std::exclusive_scan(sizes.rbegin(), sizes.rend(), map.rbegin(), int64_t{1}, std::multiplies());
  return map;
}

Space Merged(const Numbers& sizes, const std::vector<Numbers>& maps) {
  Space space;
  for (const Numbers& map : maps) space.maps.push_back({map[0]});
  for (size_t d = 0; d < sizes.size(); ++d) {
    if (sizes[d] == 1) continue;
    const auto continues = [&](const Numbers& merged, const Numbers& map) {
      return uint64_t(merged.back()) == uint64_t(map[1 + d]) * sizes[d];
    };
    const bool joins = !space.sizes.empty() && std::ranges::equal(space.maps, maps, continues);
    (joins ? space.sizes.back() : space.sizes.emplace_back(1)) *= sizes[d];
    for (size_t m = 0; m < maps.size(); ++m)
      (joins ? space.maps[m].back() : space.maps[m].emplace_back()) = maps[m][1 + d];
  }
  if (space.sizes.empty()) {
    space.sizes = {1};
    for (Numbers& map : space.maps) map.push_back(1);
  }
  return space;
}

void WriteConversion(vm::Builder& step, vm::DType from, vm::DType to) {
  step.Store({1, 1, to}, step.Load({0, 0, from}));
}

Dense Steps::New(vm::DType dtype, int64_t count) {
  const uint64_t size = count * vm::SizeOf(dtype);
  if (size == 0) return {{nullptr, 0, 0, NPUKIT_READ | NPUKIT_WRITE, 0}, nullptr};
  const std::shared_ptr<Block> block(stream_.device.allocator.Allocate(size, stream_), CachingAllocator::Free);
  return {{block->segment->allocation, block->offset, size, NPUKIT_READ | NPUKIT_WRITE, 0}, block};
}

Dense Steps::Fill(vm::DType type, vm::Scalar value, int64_t count) {
  const Dense filled = New(type, count);
  vm::Builder step;
  step.Store({0, 0, type}, step.Argument(0, type));
  Run(step, {filled}, {{count}, {{0, 1}}}, value);
  return filled;
}

Dense Steps::Convert(const Dense& values, vm::DType from, vm::DType to, int64_t count) {
  if (from == to) return values;
  const Dense converted = New(to, count);
  vm::Builder step;
  WriteConversion(step, from, to);
  Run(step, {values, converted}, {{count}, {{0, 1}, {0, 1}}});
  return converted;
}

void Steps::Move(vm::DType dtype, const Numbers& sizes, const npukit_buffer& to, const Numbers& to_map,
                 npukit_buffer from, const Numbers& from_map) {
  const Space space = Merged(sizes, {from_map, to_map});
  const auto copy = [&] { return TryCopies(vm::SizeOf(dtype), space, from, to); };
  if (space.is_contiguous() && copy()) return;
  from.access = NPUKIT_READ;
  vm::Builder step;
  WriteConversion(step, dtype, dtype);
  Run(step, {{from, nullptr}, {to, nullptr}}, space, {}, copy);
}

// One for each run of adjacent elements.
bool Steps::TryCopies(int element_size, const Space& space, const npukit_buffer& from, const npukit_buffer& to) {
  const bool has_runs = space.maps[0].back() == 1 && space.maps[1].back() == 1;
  const auto outer = std::span(space.sizes).first(space.sizes.size() - has_runs);
  const int64_t count = std::reduce(outer.begin(), outer.end(), int64_t{1}, std::multiplies());
  if (count > kMostCopies) return false;
  for (int64_t run = 0; run < count; ++run) {
    int64_t source = space.maps[0][0], target = space.maps[1][0];
    for (int64_t d = std::ssize(outer) - 1, rest = run; d >= 0; rest /= outer[d--])
      source += rest % outer[d] * space.maps[0][1 + d], target += rest % outer[d] * space.maps[1][1 + d];
    stream_.CopyOnDevice(At(to, target * element_size), At(from, source * element_size),
                         (has_runs ? space.sizes.back() : 1) * element_size);
  }
  return true;
}

void Steps::Run(const vm::Builder& step, const std::vector<Dense>& operands, const Space& space, vm::Scalar scalar,
                const std::function<bool()>& otherwise) {
  const auto rank = uint16_t(space.sizes.size()), parallel_rank = uint16_t(rank - space.reduced_rank);
  if (std::count(space.sizes.begin(), space.sizes.begin() + parallel_rank, 0)) return;
  Numbers maps;
  for (const Numbers& map : space.maps) maps.insert(maps.end(), map.begin(), map.end());
  std::vector<npukit_buffer> buffers;
  for (const Dense& operand : operands) buffers.push_back(operand.buffer);
  const npukit_launch launch = {sizeof launch,      parallel_rank, rank,           op_.id,
                                space.sizes.data(), maps.data(),   buffers.data(), &scalar};
  const auto loaded = stream_.device.launcher.Load(op_, step.program());
  const std::string refusal = stream_.device.launcher.TryLaunch(stream_, op_, *loaded, launch);
  if (refusal.empty()) return void(deterministic &= !loaded->traits.nondeterministic);
  if (!otherwise || !otherwise()) Interpret(step.program(), launch, refusal);
}

void Steps::Interpret(const npukit_program& program, const npukit_launch& launch, const std::string& reason) {
  Name& name = Intern("instruction::" + std::string(vm::kOpcodes[PurposeOf(program).opcode].name));
  CountFallback(name, op_.text + " needs it, and " + reason);
  const std::span buffers(launch.buffers, program.buffer_count);
  Observed({Work::kFallback, name, name, stream_, buffers}, [&] {
    std::vector<std::vector<std::byte>> staged;
    std::vector<std::byte*> memory;
    for (const npukit_buffer& buffer : buffers) {
      memory.push_back(staged.emplace_back(buffer.extent).data());
      stream_.CopyToHost(memory.back(), At(buffer), buffer.extent, false);
    }
    const vm::DefaultFloatMode mode;
    const npukit_fault fault = vm::Interpret(program, launch, memory.data());
    for (size_t i = 0; i < buffers.size(); ++i) {
      if (buffers[i].access & NPUKIT_WRITE) stream_.CopyToDevice(At(buffers[i]), memory[i], buffers[i].extent);
    }
    stream_.device.PostFault(fault);
    return npukit_status{};
  });
}

}  // namespace npukit::runtime

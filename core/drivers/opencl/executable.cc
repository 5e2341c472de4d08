#include "core/drivers/opencl/executable.h"

#include <algorithm>
#include <bit>

#include "core/drivers/opencl/compiler.h"
#include "core/drivers/opencl/source.h"
#include "core/vm/lowering.h"

namespace npukit::opencl {
namespace {

constexpr int64_t kElementsOfLane = 8;  // Fewer do not repay the combining.
constexpr int64_t kAdjacentRows = 32;   // Enough for a coalesced load.

}  // namespace

struct Executable::Kernel {
  // The kernel takes `words` by value, unless there is a `table` that holds them.
  void Enqueue(cl_command_queue queue, const std::vector<int64_t>& words, cl_mem table, cl_mem fault,
               const std::vector<cl_mem>& buffers, size_t items, size_t group_size) {
    const auto bind = [&](int index, cl_mem buffer) {
      Check(cl.SetKernelArg(handle.get(), index, sizeof buffer, &buffer), "buffer argument");
    };
    std::lock_guard lock(mutex);
    if (table) {
      bind(0, table);
    } else {
      Check(cl.SetKernelArg(handle.get(), 0, words.size() * sizeof(int64_t), words.data()), "kernel argument");
    }
    bind(1, fault);
    for (size_t i = 0; i < buffers.size(); ++i) bind(2 + i, buffers[i]);
    Check(cl.EnqueueNDRangeKernel(queue, handle.get(), 1, nullptr, &items, &group_size, 0, nullptr, nullptr), "launch");
  }

  const Owned<cl_kernel> handle;
  std::mutex mutex{};  // A kernel holds its arguments until it is queued.
};

Executable::Executable(const Device& device, const npukit_program& program)
    : device_(device), element_sizes_(program.buffer_count, 1) {
  for (const vm::Instruction& instruction : vm::Instructions(program))
    DeclineUnless(instruction.opcode < NPUKIT_OPCODE_COUNT, "unknown instruction");
  if (const std::string error = vm::Verify(program); !error.empty()) throw Failure(NPUKIT_INVALID, error);
  vm::ExpandCompoundReductions(program, code_);
  program_ = program;
  program_.instructions = code_.program().instructions;
  program_.instruction_count = code_.program().instruction_count;

  int best = -1;
  for (const vm::Instruction& instruction : vm::Instructions(program_)) {
    const int op = instruction.opcode;
    const bool is_float = vm::IsFloat(instruction.dtype);
    DeclineUnless(device.info.dtypes & vm::Bit(instruction.dtype), "the device has no float64");
    reduces_ |= instruction.scope == NPUKIT_ELEMENT || op == NPUKIT_OP_REDUCE;
    scans_ |= op == NPUKIT_OP_SCAN;
    may_fault_ |= op == NPUKIT_OP_CHECK_INDEX || op == NPUKIT_OP_ASSERT ||
                  (!is_float && (op == NPUKIT_OP_DIV || op == NPUKIT_OP_REM));
    if (!vm::IsAccess(op)) continue;
    may_fault_ |= vm::IsGuarded(instruction);
    element_sizes_[instruction.slot] = vm::SizeOf(instruction.dtype);
    nondeterministic |= op == NPUKIT_OP_ATOMIC ? is_float && instruction.mode <= NPUKIT_PRODUCT
                                               : op == NPUKIT_OP_STORE && vm::HasArg(instruction, 1);
    DeclineUnless(op != NPUKIT_OP_ATOMIC || vm::SizeOf(instruction.dtype) < 8 || device.has_wide_atomics,
                  "the device has no atomics of 64 bits");
    const int weight = instruction.scope == NPUKIT_ELEMENT ? 2 : vm::IsWrite(op);
    if (weight > best) best = weight, leading_map_ = instruction.map;
  }
  // Besides the buffers, a kernel takes its words and the record of a fault.
  DeclineUnless(sizeof(cl_ulong) * (2 + program_.buffer_count) <= device.most_argument_bytes,
                "it has more buffers than a kernel of the device has arguments");
  fits_by_value_ = 8 * (Arguments(program_, true).count + 1 + program_.buffer_count) <= device.most_argument_bytes;
  KernelFor(fits_by_value_);
}

std::shared_ptr<Executable::Kernel> Executable::KernelFor(bool by_value) {
  std::lock_guard lock(mutex_);
  std::shared_ptr<Kernel>& kernel = kernels_[by_value];
  if (kernel) return kernel;
  const std::string source = WriteSource(program_, Arguments(program_, by_value), device_.group_size);
  kernel = std::make_shared<Kernel>(Compile(device_, source));
  return kernel;
}

// Innermost first, by the leading map's strides.
Executable::Dimensions Executable::Merged(const npukit_launch& launch, int begin, int end, bool keeps_order) const {
  Dimensions given, merged;
  for (int d = end - 1; d >= begin; --d) {
    if (launch.sizes[d] == 1) continue;
    Dimension& dimension = given.emplace_back(launch.sizes[d]);
    for (uint32_t map = 0; map < program_.map_count; ++map) dimension.strides.push_back(vm::MapOf(launch, map)[1 + d]);
  }
  if (!keeps_order && program_.map_count > 0) {
    // As unsigned, a stride of 0 comes last.
    std::ranges::stable_sort(given, {},
                             [&](const Dimension& d) { return uint64_t(std::abs(d.strides[leading_map_])) - 1; });
  }
  for (Dimension& outer : given) {
    const auto continues = [&](uint64_t inner, uint64_t stride) { return inner * merged.back().size == stride; };
    if (!merged.empty() && std::ranges::equal(merged.back().strides, outer.strides, continues)) {
      merged.back().size *= outer.size;
    } else {
      merged.push_back(std::move(outer));
    }
  }
  return merged;
}

void Executable::Launch(Stream& stream, const npukit_launch& launch) {
  if (const std::string error = vm::Verify(program_, launch); !error.empty()) throw Failure(NPUKIT_INVALID, error);
  const Dimensions parallel = Merged(launch, 0, launch.parallel_rank, false);
  const Dimensions reduced = Merged(launch, launch.parallel_rank, reduces_ ? launch.rank : 0, scans_);
  const Arguments brief(program_, true);
  const Arguments layout(
      program_, fits_by_value_ && std::ssize(parallel) <= brief.parallel && std::ssize(reduced) <= brief.reduced);

  std::vector<int64_t> words(layout.count);
  const auto place = [&](const Dimensions& dimensions, int first) {
    int64_t points = 1;
    for (int d = first; const auto& [size, strides] : dimensions) {
      points *= words[Arguments::kSizes + d] = size;
      for (size_t map = 0; map < strides.size(); ++map) words[layout.Map(map) + 1 + d] = strides[map];
      ++d;
    }
    return points;
  };
  const int64_t rows = place(parallel, 0), elements = place(reduced, layout.parallel), group = device_.group_size;
  const auto stride = [&](const Dimensions& dimensions) {
    return dimensions.empty() || program_.map_count == 0 ? 0 : std::abs(dimensions[0].strides[leading_map_]);
  };
  const bool rows_are_adjacent = stride(parallel) != 0 && stride(parallel) < stride(reduced);
  const int64_t most_lanes = scans_ ? 1 : group / (rows_are_adjacent ? std::min({rows, kAdjacentRows, group}) : 1);
  const int lane_bits = std::bit_width(uint64_t(std::clamp<int64_t>(elements / kElementsOfLane, 1, most_lanes))) - 1;
  words[Arguments::kId] = launch.id;
  words[Arguments::kElements] = elements;
  words[Arguments::kLaneBits] = lane_bits;
  words[Arguments::kRowsAreAdjacent] = rows_are_adjacent;
  words[Arguments::kParallelRank] = parallel.size();
  words[Arguments::kReducedRank] = reduced.size();
  for (uint32_t map = 0; map < program_.map_count; ++map) words[layout.Map(map)] = vm::MapOf(launch, map)[0];
  for (uint32_t i = 0; i < program_.scalar_count; ++i) words[layout.scalars + i] = launch.scalars[i].i;
  std::vector<cl_mem> buffers;
  for (uint32_t i = 0; i < program_.buffer_count; ++i) {
    const npukit_buffer& buffer = launch.buffers[i];
    buffers.push_back(BufferOf(buffer.allocation, buffer.offset, buffer.extent));
    words[layout.Buffer(i)] = buffer.offset / element_sizes_[i];
    words[layout.Buffer(i) + 1] = buffer.extent / element_sizes_[i];
  }

  const std::shared_ptr<Kernel> kernel = KernelFor(layout.by_value);
  const int64_t rows_of_group = group >> lane_bits, most_rows = device_.most_items / group * rows_of_group;
  for (int64_t first = 0; first < rows; first += most_rows) {
    const int64_t count = std::min(most_rows, rows - first);
    const size_t items = (count + rows_of_group - 1) / rows_of_group * group;
    words[Arguments::kFirstRow] = first;
    words[Arguments::kEndRow] = first + count;
    const Owned<cl_mem> table =
        layout.by_value ? nullptr : device_.NewBuffer(words.size() * sizeof(int64_t), words.data());
    const auto enqueue = [=](cl_command_queue queue, cl_mem fault) {
      kernel->Enqueue(queue, words, table.get(), fault, buffers, items, group);
    };
    stream.Submit({.enqueue = enqueue, .may_fault = may_fault_, .launch_id = launch.id});
  }
}

}  // namespace npukit::opencl

#include "core/drivers/opencl/compiled_program.h"

#include <algorithm>
#include <bit>

#include "core/drivers/opencl/compiler.h"
#include "core/drivers/opencl/source.h"
#include "core/vm/lowering.h"

namespace npukit::opencl {
namespace {

constexpr int64_t kElementsOfLane = 8;  // Fewer do not repay the combining.
constexpr int64_t kAdjacentRows = 32;   // Enough for a coalesced load.

constexpr uint32_t kWideDTypes = vm::Bit(NPUKIT_INT64) | vm::Bit(NPUKIT_FLOAT64);

// That of the first access of element scope, or else of the first write, or else of the first load.
int LeadingMap(const npukit_program& program) {
  int map = 0;
  int best_weight = -1;
  for (const vm::Instruction& instruction : vm::Instructions(program)) {
    const int weight = instruction.scope == NPUKIT_ELEMENT ? 2 : vm::IsWrite(instruction.opcode);
    if (vm::IsAccess(instruction.opcode) && weight > best_weight) {
      best_weight = weight;
      map = instruction.map;
    }
  }
  return map;
}

}  // namespace

struct CompiledProgram::Kernel {
  // The kernel takes `words` by value, unless there is a `table` that holds them.
  void Enqueue(cl_command_queue queue, const std::vector<int64_t>& words, cl_mem table, cl_mem fault,
               const std::vector<cl_mem>& buffers, size_t items, size_t group_size) {
    const auto bind = [&](int index, cl_mem buffer) {
      Check(cl.SetKernelArg(handle.get(), index, sizeof(cl_mem), &buffer), "buffer argument");
    };
    std::lock_guard lock(mutex);
    if (table) {
      bind(0, table);
    } else {
      Check(cl.SetKernelArg(handle.get(), 0, words.size() * sizeof(int64_t), words.data()), "kernel argument");
    }
    bind(1, fault);
    for (size_t i = 0; i < buffers.size(); ++i) {
      bind(2 + i, buffers[i]);
    }
    Check(cl.EnqueueNDRangeKernel(queue, handle.get(), 1, nullptr, &items, &group_size, 0, nullptr, nullptr), "launch");
  }

  const Owned<cl_kernel> handle;
  std::mutex mutex{};  // A kernel holds its arguments until it is queued.
};

CompiledProgram::CompiledProgram(const Device& device, const npukit_program& program) : device_(device) {
  kit::CheckProgram(program);
  vm::ExpandCompoundReductions(program, code_);
  program_ = program;
  program_.instructions = code_.program().instructions;
  program_.instruction_count = code_.program().instruction_count;
  facts_ = kit::ProgramFacts(program_);
  leading_map_ = LeadingMap(program_);
  DeclineWhatTheDeviceLacks();
  fits_by_value_ = 8 * (Arguments(program_, true).count + 1 + program_.buffer_count) <= device.most_argument_bytes;
  KernelFor(fits_by_value_);
}

void CompiledProgram::DeclineWhatTheDeviceLacks() const {
  DeclineUnless((facts_.dtypes & ~device_.info.dtypes) == 0, "the device has no float64");
  DeclineUnless(device_.has_wide_atomics || (facts_.atomic_dtypes & kWideDTypes) == 0,
                "the device has no atomics of 64 bits");
  // Besides the buffers, a kernel takes its words and the record of a fault.
  DeclineUnless(sizeof(cl_ulong) * (2 + program_.buffer_count) <= device_.most_argument_bytes,
                "it has more buffers than a kernel of the device has arguments");
}

std::shared_ptr<CompiledProgram::Kernel> CompiledProgram::KernelFor(bool by_value) {
  std::lock_guard lock(mutex_);
  std::shared_ptr<Kernel>& kernel = kernels_[by_value];
  if (kernel) {
    return kernel;
  }
  const std::string source = WriteSource(program_, Arguments(program_, by_value), device_.group_size);
  kernel = std::make_shared<Kernel>(Compile(device_, source));
  return kernel;
}

// The shorter a dimension's stride in the leading map, the further inside it goes.
kit::MergedSpace CompiledProgram::Merge(const npukit_launch& launch) const {
  // As unsigned, a stride of 0 becomes the longest.
  const auto length = [&](int d) { return uint64_t(std::abs(vm::MapOf(launch, leading_map_)[1 + d])) - 1; };
  const auto is_inside = [&](int a, int b) { return program_.map_count > 0 && length(a) < length(b); };
  return {launch, int(program_.map_count), is_inside, /*keeps_reduced_order=*/facts_.has_scans};
}

void CompiledProgram::Launch(Stream& stream, const npukit_launch& launch) {
  kit::CheckLaunch(program_, launch);
  const kit::MergedSpace space = Merge(launch);
  const int parallel_rank = space.parallel_rank;
  const int reduced_rank = facts_.uses_elements ? space.rank - parallel_rank : 0;
  const Arguments brief(program_, true);
  const Arguments layout(program_, fits_by_value_ && parallel_rank <= brief.parallel && reduced_rank <= brief.reduced);

  std::vector<int64_t> words(layout.count);
  // Writes the `count` dimensions before `end`, innermost first, and gives the number of their points.
  const auto place = [&](int end, int count, int first_word) {
    int64_t points = 1;
    for (int i = 0; i < count; ++i) {
      const int d = end - 1 - i;
      points *= space.sizes[d];
      words[Arguments::kSizes + first_word + i] = space.sizes[d];
      for (uint32_t map = 0; map < program_.map_count; ++map) {
        words[layout.Map(map) + 1 + first_word + i] = space.strides[map][d];
      }
    }
    return points;
  };
  const int64_t rows = place(parallel_rank, parallel_rank, 0);
  const int64_t elements = place(space.rank, reduced_rank, layout.parallel);
  const auto innermost_stride = [&](int end, int count) {
    return count == 0 || program_.map_count == 0 ? 0 : std::abs(space.strides[leading_map_][end - 1]);
  };
  const int64_t row_stride = innermost_stride(parallel_rank, parallel_rank);
  const bool rows_are_adjacent = row_stride != 0 && row_stride < innermost_stride(space.rank, reduced_rank);
  const int64_t group = device_.group_size;
  const int64_t least_rows_of_group = rows_are_adjacent ? std::min({rows, kAdjacentRows, group}) : 1;
  const int64_t most_lanes = facts_.has_scans ? 1 : group / least_rows_of_group;
  const int lane_bits = std::bit_width(uint64_t(std::clamp<int64_t>(elements / kElementsOfLane, 1, most_lanes))) - 1;
  words[Arguments::kId] = launch.id;
  words[Arguments::kElements] = elements;
  words[Arguments::kLaneBits] = lane_bits;
  words[Arguments::kRowsAreAdjacent] = rows_are_adjacent;
  words[Arguments::kParallelRank] = parallel_rank;
  words[Arguments::kReducedRank] = reduced_rank;
  for (uint32_t map = 0; map < program_.map_count; ++map) {
    words[layout.Map(map)] = vm::MapOf(launch, map)[0];
  }
  for (uint32_t i = 0; i < program_.scalar_count; ++i) {
    words[layout.scalars + i] = launch.scalars[i].i;
  }
  std::vector<cl_mem> buffers;
  for (uint32_t i = 0; i < program_.buffer_count; ++i) {
    const npukit_buffer& buffer = launch.buffers[i];
    buffers.push_back(BufferOf(buffer.allocation, buffer.offset, buffer.extent));
    const int element_size = vm::SizeOf(facts_.buffer_dtypes[i]);
    words[layout.Buffer(i)] = buffer.offset / element_size;
    words[layout.Buffer(i) + 1] = buffer.extent / element_size;
  }

  const std::shared_ptr<Kernel> kernel = KernelFor(layout.by_value);
  const int64_t rows_of_group = group >> lane_bits;
  const int64_t most_rows = device_.most_items / group * rows_of_group;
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
    stream.Submit({.enqueue = enqueue, .may_fault = facts_.may_fault, .launch_id = launch.id});
  }
}

}  // namespace npukit::opencl

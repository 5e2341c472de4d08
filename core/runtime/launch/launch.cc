#include "core/runtime/launch/launch.h"

#include "core/runtime/launch/bindings.h"
#include "core/runtime/launch/splitter.h"
#include "core/runtime/memory/caching_allocator.h"

namespace npukit::runtime {

bool LaunchProgram(Stream& stream, Op op, const npukit_program& program, const npukit_launch& launch,
                   std::span<const RandomTag> random_tags) {
  const size_t map_length = size_t(launch.rank) + 1;
  const ProgramLaunch action = {.program = &LoadProgramAgain(stream.device, *op.name, program),
                                .parallel_rank = launch.parallel_rank,
                                .sizes = {launch.sizes, launch.rank},
                                .maps = {launch.maps, program.map_count * map_length}};
  return SubmitOrSplit(stream, {.op = op,
                                .action = action,
                                .buffers = {launch.buffers, program.buffer_count},
                                .scalars = {launch.scalars, program.scalar_count},
                                .random_tags = random_tags});
}

bool SubmitOrSplit(Stream& stream, Command command) {
  const ProgramLaunch& launch = *command.As<ProgramLaunch>();
  if (!launch.program->may_split) {
    throw Declined(launch.program->refusal);
  }
  const OwnedBlock workspace = Bind(stream, command);
  // A graph takes a program whole, and splits it at each replay. That is too late to fall back.
  const bool was_declined = launch.IsDeclined();
  if (was_declined) {
    CheckSplits(stream.device, command);
  }
  const bool is_deterministic = launch.IsDeterministic();
  const Refusal refusal = stream.Submit(command);
  if (!refusal) {
    return is_deterministic;
  }
  if (!was_declined) {
    CheckSplits(stream.device, command);
  }
  ++command.op.name->splits;
  return LaunchSplit(stream, command);
}

void LaunchKernel(Stream& stream, Op op, const Plan& plan, std::span<const npukit_buffer> buffers,
                  std::span<const npukit_scalar> scalars, std::span<const RandomTag> random_tags) {
  KernelLaunch action = {.plan = &plan, .workspace = {}};
  OwnedBlock workspace(nullptr, CachingAllocator::Free);
  if (const uint64_t size = plan.traits.workspace_size) {
    workspace = AllocateOn(stream, size);
    action.workspace = workspace->location().Buffer(size, NPUKIT_READ | NPUKIT_WRITE);
  }
  stream.Submit({.op = op, .action = action, .buffers = buffers, .scalars = scalars, .random_tags = random_tags});
}

}  // namespace npukit::runtime

#include "core/drivers/host/command.h"

#include <algorithm>
#include <cstring>

#include "core/drivers/host/run_program.h"

namespace npukit::host {
namespace {

using kit::Failure;
using std::to_string;

// Copies and fills are shared among the threads in pieces of this many bytes.
constexpr uint64_t kChunk = 256 << 10;

void CheckRanges(const npukit_buffer* buffers, size_t count) {
  for (const npukit_buffer& buffer : std::span(buffers, count)) {
    CheckRange(buffer.allocation, buffer.offset, buffer.extent);
  }
}

void CheckFill(const npukit_kernel_launch& launch) {
  const int64_t width = launch.scalar_count == 2 ? launch.scalars[1].i : 0;
  const npukit_buffer& target = launch.buffers[0];
  if ((width != 1 && width != 2 && width != 4) || target.offset % width != 0 || target.extent % width != 0) {
    throw Failure(NPUKIT_INVALID, "a fill of " + to_string(target.extent) + " bytes at offset " +
                                      to_string(target.offset) + " cannot have the width " + to_string(width));
  }
}

void Fill(Pool& pool, const npukit_buffer& target, uint32_t pattern, int64_t width) {
  pool.Run(CeilDiv(target.extent, kChunk), [&](uint64_t i) {
    std::byte* start = AddressOf(target) + i * kChunk;
    const uint64_t size = std::min(kChunk, target.extent - i * kChunk);
    if (width == 1) {
      std::memset(start, uint8_t(pattern), size);
      return;
    }
    // What has been written doubles at each step, so that the C library's widest stores do the work.
    std::memcpy(start, &pattern, width);
    constexpr uint64_t kLongestStep = 4096;  // Its source stays in the L1 cache.
    for (uint64_t done = width; done < size;) {
      const uint64_t step = std::min({done, kLongestStep, size - done});
      std::memcpy(start + done, start, step);
      done += step;
    }
  });
}

}  // namespace

std::byte* CheckRange(const npukit_allocation* allocation, uint64_t offset, uint64_t size) {
  const uint64_t limit = allocation ? allocation->size : 0;
  if (size <= limit && offset <= limit - size) {
    return allocation ? allocation->data + offset : nullptr;
  }
  throw Failure(NPUKIT_INVALID, to_string(size) + " bytes at offset " + to_string(offset) + " leave an allocation of " +
                                    to_string(limit));
}

void CopyBytes(Pool& pool, std::byte* target, const std::byte* source, uint64_t size) {
  pool.Run(CeilDiv(size, kChunk), [&](uint64_t i) {
    std::memcpy(target + i * kChunk, source + i * kChunk, std::min(kChunk, size - i * kChunk));
  });
}

Binding::Binding(std::shared_ptr<const ScheduledProgram> program, const npukit_launch& layout)
    : program_(std::move(program)),
      bound_(program_->source, layout),
      cost_(CostOf(*program_, layout)),
      layout_(*program_, layout) {}

void Binding::CheckLaunch(const npukit_kernel_launch& launch) const { bound_.CheckLaunch(launch, 0); }

npukit_fault Binding::Run(Pool& pool, const npukit_kernel_launch& launch) const {
  return RunProgram(pool, *program_, layout_, bound_.With(launch));
}

void Command::Check() const {
  CheckRanges(launch.buffers, BufferCount());
  switch (kind) {
    case NPUKIT_COMMAND_BINDING: binding->CheckLaunch(launch); break;
    case NPUKIT_COMMAND_KERNEL:
      CheckRanges(&launch.workspace, 1);
      plan->CheckLaunch(launch, plan->workspace_size);
      break;
    case NPUKIT_COMMAND_COPY:
      if (launch.buffers[0].extent != launch.buffers[1].extent) {
        throw Failure(NPUKIT_INVALID, "a copy of " + to_string(launch.buffers[1].extent) + " bytes has a target of " +
                                          to_string(launch.buffers[0].extent));
      }
      break;
    case NPUKIT_COMMAND_FILL: CheckFill(launch); break;
  }
}

npukit_fault Command::Run(Pool& pool) const {
  const npukit_buffer* buffers = launch.buffers;
  switch (kind) {
    case NPUKIT_COMMAND_BINDING: return binding->Run(pool, launch);
    case NPUKIT_COMMAND_KERNEL: plan->Run(pool, launch); break;
    case NPUKIT_COMMAND_COPY: CopyBytes(pool, AddressOf(buffers[0]), AddressOf(buffers[1]), buffers[0].extent); break;
    case NPUKIT_COMMAND_FILL: Fill(pool, buffers[0], uint32_t(launch.scalars[0].i), launch.scalars[1].i); break;
  }
  return {};
}

size_t Command::BufferCount() const {
  switch (kind) {
    case NPUKIT_COMMAND_BINDING: return binding->buffer_count();
    case NPUKIT_COMMAND_KERNEL: return plan->operands.size();
    case NPUKIT_COMMAND_COPY: return 2;
    default: return 1;
  }
}

double Command::Cost() const {
  switch (kind) {
    case NPUKIT_COMMAND_BINDING: return binding->cost();
    case NPUKIT_COMMAND_KERNEL: return plan->cost;
    default: return double(launch.buffers[0].extent) / 2;
  }
}

KeptCommand::KeptCommand(const Command& command, std::shared_ptr<const void> owner)
    : owner_(std::move(owner)),
      buffers_(command.launch.buffers, command.launch.buffers + command.BufferCount()),
      scalars_(command.launch.scalars, command.launch.scalars + command.launch.scalar_count),
      command_(command) {
  command_.launch.buffers = buffers_.data();
  command_.launch.scalars = scalars_.data();
}

}  // namespace npukit::host

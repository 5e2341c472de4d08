#include "core/runtime/graph/recorded_command.h"

#include "core/runtime/launch/launch.h"
#include "core/runtime/memory/pinned_allocator.h"

namespace npukit::runtime {

RecordedCommand::RecordedCommand(const Stream& stream, const Command& command)
    : buffers_(command.buffers.begin(), command.buffers.end()),
      scalars_(command.scalars.begin(), command.scalars.end()),
      random_tags_(command.random_tags.begin(), command.random_tags.end()),
      command_{.op = command.op, .action = command.action, .buffers = buffers_, .scalars = scalars_} {
  Keep(stream, command_.action);
}

void RecordedCommand::Keep(const Stream& stream, Action& action) {
  if (auto* launch = std::get_if<ProgramLaunch>(&action)) {
    prepared_ = launch->program->shared_from_this();
    if (launch->binding) {
      prepared_ = launch->binding->shared_from_this();
    }
    sizes_.assign(launch->sizes.begin(), launch->sizes.end());
    maps_.assign(launch->maps.begin(), launch->maps.end());
    launch->sizes = sizes_;
    launch->maps = maps_;
  } else if (const auto* kernel = std::get_if<KernelLaunch>(&action)) {
    prepared_ = kernel->plan->shared_from_this();
  } else if (const auto* upload = std::get_if<Upload>(&action)) {
    if (!upload->is_pinned) {
      throw stream.CaptureError("A copy from memory that is not pinned");
    }
    pinned_ = Pinned().Hold(upload->source);
  } else if (const auto* download = std::get_if<Download>(&action)) {
    if (download->is_awaited) {
      throw stream.CaptureError("A wait for the device (a copy to the host)");
    }
    pinned_ = Pinned().Hold(download->target);
  } else if (const auto* copy = std::get_if<DeviceCopy>(&action)) {
    if (copy->leaves_device) {
      throw stream.CaptureError("A copy between devices");
    }
  } else if (!command_.Is<MemoryFill>()) {
    throw stream.CaptureError(command_.op.name->text);
  }
}

void RecordedCommand::Move(size_t buffer, npukit_allocation* allocation, uint64_t offset) {
  npukit_buffer& moved = buffers_[buffer];
  has_changed = has_changed || moved.allocation != allocation || moved.offset != offset;
  moved.allocation = allocation;
  moved.offset = offset;
}

void RecordedCommand::Reseed() {
  for (const RandomTag& tag : random_tags_) {
    const int64_t number = tag.Number();
    has_changed = has_changed || scalars_[tag.scalar].i != number;
    scalars_[tag.scalar].i = number;
  }
}

void RecordedCommand::Replay(Stream& stream) {
  Reseed();
  std::vector<RandomTag> still_relative;  // For a replay inside another capture.
  for (const RandomTag& tag : random_tags_) {
    RandomState state = tag.state.Rebased();
    if (state.source) {
      still_relative.push_back({tag.scalar, tag.part, std::move(state)});
    }
  }
  Command command = command_;
  command.random_tags = still_relative;
  if (pinned_) {
    Pinned().RecordStream(pinned_.get(), stream);
  }
  if (command.Is<ProgramLaunch>()) {
    SubmitOrSplit(stream, command);
  } else if (const Refusal refusal = stream.Submit(command)) {
    throw Declined(*refusal);
  }
}

}  // namespace npukit::runtime

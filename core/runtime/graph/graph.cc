#include "core/runtime/graph/graph.h"

#include <utility>

#include "core/runtime/device/device.h"
#include "core/runtime/memory/caching_allocator.h"
#include "core/vm/program.h"

namespace npukit::runtime {

uint64_t Graph::NewPool() {
  static std::atomic<uint64_t> count{0};
  return ++count;
}

Graph::Graph(Stream& stream, uint64_t pool) : device(stream.device), pool(pool) {
  Join(stream);
  AllocatorOf(device).AddGraph(pool);
}

Graph::~Graph() {
  End();
  stretches_.clear();
  if (!IsRunning()) {
    return;
  }
  try {
    std::set<const npukit_allocation*> held;
    for (const auto& [allocation, _] : held_) {
      held.insert(allocation);
    }
    AllocatorOf(device).DropGraph(pool, held, used_on_);
  } catch (const std::exception&) {
    return;  // The device is lost, which the next call reports.
  }
}

void Graph::Join(Stream& stream) {
  if (&stream.device != &device) {
    throw Error(Error::kRuntime, "A graph holds the work of one device, " + device.label() +
                                     ", and cannot take that of " + stream.device.label() + ".");
  }
  const std::lock_guard lock(mutex_);
  if (std::ranges::count(captured_streams_, &stream) > 0) {
    return;
  }
  if (!stream.BeginCapture(*this)) {
    throw Error(Error::kRuntime, stream.label() + " is being captured into another graph.");
  }
  captured_streams_.push_back(&stream);
  used_on_.insert(&stream);
  AllocatorOf(device).UsePool(stream, pool);
}

void Graph::End() {
  const std::lock_guard lock(mutex_);
  for (Stream* stream : std::exchange(captured_streams_, {})) {
    if (IsRunning()) {  // A forked child may have inherited the allocator's lock held.
      AllocatorOf(device).UsePool(*stream, 0);
    }
    stream->EndCapture();
  }
}

void Graph::Record(Stream& stream, const Command& command) {
  if (command.Is<EventWait>()) {
    Join(stream);
    return;
  }
  const std::lock_guard lock(mutex_);
  commands_.emplace_back(stream, command);
  last_serials_.push_back(AllocatorOf(device).last_serial());
  for (const npukit_buffer& buffer : command.buffers) {
    Hold(buffer);
  }
  Hold(command.Workspace());
  stretches_.clear();
}

void Graph::Hold(const npukit_buffer& buffer) {
  if (!buffer.allocation) {
    return;
  }
  size_t& count = held_[buffer.allocation];
  if (count == 0) {
    AllocatorOf(device).Hold(buffer.allocation, 1);
  }
  ++count;
}

void Graph::LetGo(const npukit_buffer& buffer) {
  size_t& count = held_[buffer.allocation];
  --count;
  if (count == 0) {
    held_.erase(buffer.allocation);
    AllocatorOf(device).Hold(buffer.allocation, -1);
  }
}

void Graph::MakeMovable(Location start, uint64_t size, uint64_t block_serial) {
  const auto begins_inside = [&](const npukit_buffer& buffer) {
    return buffer.allocation && buffer.allocation == start.allocation && buffer.offset >= start.offset &&
           buffer.offset < start.offset + size;
  };
  const std::lock_guard lock(mutex_);
  for (size_t i = 0; i < commands_.size(); ++i) {
    if (last_serials_[i] < block_serial) {
      continue;  // The memory was a temporary's then.
    }
    const std::span<const npukit_buffer> buffers = commands_[i].command().buffers;
    for (size_t slot = 0; slot < buffers.size(); ++slot) {
      const npukit_buffer& buffer = buffers[slot];
      if (begins_inside(buffer)) {
        movable_.push_back({&commands_[i], slot, place_remainders_.size(), buffer.offset - start.offset});
        LetGo(buffer);
        commands_[i].Move(slot, nullptr, buffer.offset);
      }
    }
  }
  place_remainders_.push_back(start.offset % NPUKIT_VECTOR_BYTES);
}

bool Graph::Fits(std::span<const Location> places) const {
  const auto remainder_of = [](const Location& place) { return place.offset % NPUKIT_VECTOR_BYTES; };
  return std::ranges::equal(places, place_remainders_, {}, remainder_of);
}

void Graph::Replay(Stream& stream, std::span<const Location> places) {
  if (&stream.device != &device || !Fits(places)) {
    throw Error(Error::kValue, "The graph was captured for " + device.label() + ", or for other tensors.");
  }
  const std::lock_guard lock(mutex_);
  used_on_.insert(&stream);
  // A new allocation may have the handle of one that is gone.
  const uint64_t deallocations = AllocatorOf(device).deallocations();
  const bool handles_may_be_reused = std::exchange(deallocations_, deallocations) != deallocations;
  for (const auto& [command, buffer, place, offset] : movable_) {
    command->Move(buffer, places[place].allocation, places[place].offset + offset);
    command->has_changed = command->has_changed || handles_may_be_reused;
  }
  if (stretches_.empty()) {
    stretches_ = Stretch::Divide(device, commands_);
  }
  for (Stretch& stretch : stretches_) {
    stretch.Replay(stream);
  }
}

std::string Graph::Print() {
  const std::lock_guard lock(mutex_);
  std::string text;
  for (const RecordedCommand& recorded : commands_) {
    const Command& command = recorded.command();
    text += command.op.name->text;
    if (command.Is<KernelLaunch>()) {
      text += ": " + command.KernelName().text;
    }
    text += "\n";
    if (const auto* launch = command.As<ProgramLaunch>()) {
      text += vm::Print(launch->program->program);
    }
  }
  return text;
}

}  // namespace npukit::runtime

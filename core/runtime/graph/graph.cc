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
  if (const auto* launch = command.As<KernelLaunch>()) {
    Hold(launch->workspace);
  }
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
    for (npukit_buffer& buffer : commands_[i].buffers()) {
      if (begins_inside(buffer)) {
        movable_.push_back({&buffer, place_count_, buffer.offset - start.offset});
        LetGo(buffer);
        buffer.allocation = nullptr;
      }
    }
  }
  ++place_count_;
}

void Graph::Replay(Stream& stream, std::span<const Location> places) {
  if (&stream.device != &device || places.size() != place_count_) {
    throw Error(Error::kValue, "The graph was captured for " + device.label() + ", or for other tensors.");
  }
  const std::lock_guard lock(mutex_);
  used_on_.insert(&stream);
  for (const auto& [buffer, place, offset] : movable_) {
    buffer->allocation = places[place].allocation;
    buffer->offset = places[place].offset + offset;
  }
  for (RecordedCommand& command : commands_) {
    command.Replay(stream);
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

#include "core/runtime/debug/timeline.h"

#include <sys/syscall.h>
#include <unistd.h>

#include "core/runtime/device/device.h"

namespace npukit::runtime {
namespace {

constexpr size_t kCommandsPerCollection = 256;
constexpr int kClockReadings = 5;

int64_t Now() { return std::chrono::nanoseconds(std::chrono::system_clock::now().time_since_epoch()).count(); }

std::unique_ptr<Event> MarkOn(Stream& stream) {
  auto event = std::make_unique<Event>(stream.device, Event::kTimed);
  event->Mark(stream);
  return event;
}

TimedCommand::Kind KindOf(const Command& command) {
  if (command.IsCopy()) {
    return TimedCommand::kCopy;
  }
  if (command.Is<CollectiveCall>()) {
    return TimedCommand::kCollective;
  }
  return command.Is<HostFallback>() ? TimedCommand::kFallback : TimedCommand::kLaunch;
}

}  // namespace

void Timeline::Submitting(Stream& stream, const Command& command) {
  if (command.IsOrdering()) {
    return;
  }
  thread_local const int thread = int(syscall(SYS_gettid));
  const TimedCommand timed = {.kind = KindOf(command),
                              .kernel = &command.KernelName(),
                              .stream = &stream,
                              .bytes = command.IsCopy() ? command.buffers[0].extent : 0,
                              .thread = thread,
                              .label = label_ ? label_() : 0,
                              .called = Now()};
  Pending pending = {timed, MarkOn(stream), nullptr};
  const std::lock_guard lock(mutex_);
  submitting_.insert_or_assign(&command, std::move(pending));
}

void Timeline::Submitted(Stream& stream, const Command& command, bool accepted) noexcept {
  if (command.IsOrdering()) {
    return;
  }
  try {
    const std::lock_guard lock(mutex_);
    auto entry = submitting_.extract(&command);
    if (!entry || !accepted) {
      return;
    }
    Pending& pending = entry.mapped();
    pending.end = MarkOn(stream);
    pending.timed.returned = Now();
    queued_.push_back(std::move(pending));
    if (queued_.size() % kCommandsPerCollection == 0) {
      Collect();
    }
  } catch (const std::exception&) {
    return;  // The device is lost, which the next call reports.
  }
}

void Timeline::Flush() {
  std::unique_lock lock(mutex_);
  Events ends;
  for (const Pending& pending : queued_) {
    ends.push_back(pending.end);
  }
  try {
    AwaitUnlocked(ends, lock);
    Collect();
  } catch (const Error&) {
    if (!lock.owns_lock()) {
      lock.lock();
    }
    queued_.clear();  // The device is lost, and its times with it.
  }
  offsets_.clear();  // The clocks drift apart.
}

void Timeline::Collect() {
  while (!queued_.empty() && queued_.front().end->Query()) {
    auto& [timed, start, end] = queued_.front();
    const int64_t first = start->Time();
    const int64_t last = end->Time();
    timed.start = std::max(first + ClockOffset(start->device), timed.called);
    timed.end = timed.start + std::max<int64_t>(last - first, 0);
    take_(timed);
    queued_.pop_front();
  }
}

// From an event on an idle stream, which happens between two readings of the host's clock. The closest pair counts.
int64_t Timeline::ClockOffset(Device& device) {
  const auto found = offsets_.find(&device);
  if (found != offsets_.end()) {
    return found->second;
  }
  Stream& idle = device.AcquireStream();
  std::map<int64_t, int64_t> offset_by_error;
  for (int i = 0; i < kClockReadings; ++i) {
    const int64_t before = Now();
    const auto event = MarkOn(idle);
    event->AwaitBriefly();
    const int64_t error = Now() - before;
    offset_by_error[error] = before + error / 2 - event->Time();
  }
  device.ReleaseStream(idle);
  const int64_t offset = offset_by_error.begin()->second;
  offsets_[&device] = offset;
  return offset;
}

}  // namespace npukit::runtime

#include "core/runtime/timeline.h"

#include <sys/syscall.h>
#include <unistd.h>

#include "core/runtime/device.h"

namespace npukit::runtime {
namespace {

constexpr size_t kBatch = 256;

int64_t Now() { return std::chrono::nanoseconds(std::chrono::system_clock::now().time_since_epoch()).count(); }

std::unique_ptr<Event> MarkOn(Stream& stream) {
  auto event = std::make_unique<Event>(stream.device);
  event->Mark(stream);
  return event;
}

}  // namespace

void Timeline::Submitting(const Work& work) {
  thread_local const int thread = syscall(SYS_gettid);
  const bool copies = work.kind >= Work::kCopyToDevice && work.kind <= Work::kCopyOnDevice;
  const Span span = {work.kind,
                     &work.op,
                     &work.kernel,
                     &work.stream,
                     copies ? work.buffers[0].extent : 0,
                     thread,
                     label_ ? label_() : 0,
                     Now(),
                     0};
  Pending pending = {span, MarkOn(work.stream), nullptr};
  std::lock_guard lock(mutex_);
  open_.insert_or_assign(&work, std::move(pending));
}

void Timeline::Submitted(const Work& work, bool accepted) noexcept try {
  std::lock_guard lock(mutex_);
  auto entry = open_.extract(&work);
  if (!entry || !accepted) return;
  entry.mapped().end = MarkOn(work.stream);
  entry.mapped().span.returned = Now();
  closed_.push_back(std::move(entry.mapped()));
  if (closed_.size() % kBatch == 0) Collect();
} catch (const std::exception&) {
  // The device is lost, which the next call reports.
}

void Timeline::Flush() {
  std::unique_lock lock(mutex_);
  Events ends;
  for (const Pending& pending : closed_) ends.push_back(pending.end);
  try {
    AwaitUnlocked(ends, lock);
    Collect();
  } catch (const Error&) {
    if (!lock) lock.lock();
    closed_.clear();  // The device is lost, and its times with it.
  }
  offsets_.clear();  // The clocks drift apart.
}

void Timeline::Collect() {
  for (; !closed_.empty(); closed_.pop_front()) {
    auto& [span, start, end] = closed_.front();
    if (!end->Query()) return;
    const int64_t first = start->Time(), last = end->Time();
    span.start = std::max(first + ClockOffset(start->device), span.called);
    span.end = span.start + std::max<int64_t>(last - first, 0);
    take_(span);
  }
}

// From an event on an idle stream, which happens between two readings of the host's clock. The closest pair counts.
int64_t Timeline::ClockOffset(Device& device) {
  if (const auto found = offsets_.find(&device); found != offsets_.end()) return found->second;
  Stream& idle = device.AcquireStream();
  std::map<int64_t, int64_t> by_error;
  for (int i = 0; i < 5; ++i) {
    const int64_t before = Now();
    const auto event = MarkOn(idle);
    event->Block();
    const int64_t after = Now();
    by_error[after - before] = before + (after - before) / 2 - event->Time();
  }
  device.ReleaseStream(idle);
  return offsets_[&device] = by_error.begin()->second;
}

}  // namespace npukit::runtime

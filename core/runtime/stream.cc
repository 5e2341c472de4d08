#include "core/runtime/stream.h"

#include <algorithm>

#include "core/runtime/delay.h"
#include "core/runtime/device.h"
#include "core/runtime/pinned_allocator.h"
#include "core/runtime/runtime.h"

namespace npukit::runtime {
namespace {

npukit_stream* CreateStream(const Device& device, int priority) {
  npukit_stream* handle;
  Check(device.driver.create_stream(device.ordinal, priority, &handle), "create a stream");
  return handle;
}

}  // namespace

Event::Event(Device& device) : device(device) {
  Check(device.driver.create_event(device.ordinal, &handle_), "create an event");
}

Event::~Event() {
  if (IsRunning()) device.driver.destroy_event(handle_);
}

void Event::Record(Stream& stream) { Check(device.driver.record_event(stream.handle, handle_), "record an event"); }

bool Event::Query() const {
  Start();
  int32_t done;
  Check(device.driver.query_event(handle_, &done), "query an event");
  return done;
}

void Event::Drain() const {
  Start();
  Check(device.driver.synchronize_event(handle_), "wait for an event");
}

void Event::Synchronize() const {
  Drain();
  device.RaiseFault();
}

void Event::Arm() { Check(device.driver.arm_event(handle_), "arm an event"); }

// It fails only if the device is lost, and then nothing waits.
void Event::Signal() noexcept {
  if (IsRunning()) device.driver.signal_event(handle_);
}

double Event::MillisecondsUntil(const Event& end) const {
  uint64_t first, last;
  Check(device.driver.event_time(handle_, &first), "time an event");
  Check(device.driver.event_time(end.handle_, &last), "time an event");
  return int64_t(last - first) / 1e6;
}

Stream::Stream(Device& device, int id, int priority)
    : device(device), id(id), priority(priority), handle(CreateStream(device, priority)) {}

bool Stream::Query() const {
  int32_t done;
  Check(device.driver.query_stream(handle, &done), "query a stream");
  return done;
}

void Stream::Drain() const { Check(device.driver.synchronize_stream(handle), "wait for a stream"); }

void Stream::Synchronize() const {
  Drain();
  device.RaiseFault();
}

void Stream::Wait(const Event& event) { Check(device.driver.wait_event(handle, event.handle_), "wait for an event"); }

void Stream::Wait(Stream& other) {
  Event event(other.device);
  event.Record(other);
  Wait(event);
}

void Stream::Sleep(std::chrono::nanoseconds duration) {
  asleep_until_ = std::max(asleep_until_.load(), std::chrono::steady_clock::now()) + duration;
  DelayStream(device.driver, device.ordinal, handle, asleep_until_);
}

void Stream::CopyToDevice(Location target, const void* source, uint64_t size) {
  if (size == 0) return;
  const bool pinned = Pinned().RecordStream(source, *this);
  Check(device.driver.copy_to_device(handle, target.allocation, target.offset, source, size, pinned),
        "copy to the device");
  Submitted();
}

void Stream::CopyToHost(void* target, Location source, uint64_t size, bool non_blocking) {
  if (size == 0) return;
  const bool queued = non_blocking && Pinned().RecordStream(target, *this);
  Check(device.driver.copy_to_host(handle, target, source.allocation, source.offset, size), "copy to the host");
  queued ? Submitted() : Synchronize();
}

void Stream::CopyOnDevice(Location target, Location source, uint64_t size) {
  if (size == 0) return;
  const npukit_status status =
      device.driver.copy_on_device(handle, target.allocation, target.offset, source.allocation, source.offset, size);
  if (status.code != NPUKIT_DECLINED) {
    Check(status, "copy on the device");
    return Submitted();
  }
  // The devices cannot reach each other, so the data goes through the host.
  Drain();
  const auto staged = std::make_unique_for_overwrite<std::byte[]>(size);
  source.device->current_stream().CopyToHost(staged.get(), source, size, false);
  Stream& upload = target.device->current_stream();
  upload.CopyToDevice(target, staged.get(), size);
  Wait(upload);
}

void Stream::Submitted() const {
  if (device.launch_blocking) Synchronize();
}

void Users::Add(Stream& stream) {
  if (std::ranges::count(streams_, &stream) == 0) streams_.push_back(&stream);
}

bool Users::Close() {
  for (Stream* stream : streams_) events_.emplace_back(std::make_unique<Event>(stream->device))->Record(*stream);
  return !events_.empty();
}

bool Users::Finished(bool wait) {
  for (const Stream* stream : streams_) {
    if (wait) stream->Drain();
  }
  if (!std::ranges::all_of(events_, &Event::Query)) return false;
  streams_.clear();
  events_.clear();
  return true;
}

}  // namespace npukit::runtime

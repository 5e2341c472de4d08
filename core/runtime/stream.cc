#include "core/runtime/stream.h"

#include <algorithm>
#include <thread>

#include "core/runtime/cost.h"
#include "core/runtime/delay.h"
#include "core/runtime/device.h"
#include "core/runtime/graph.h"
#include "core/runtime/language.h"
#include "core/runtime/pinned_allocator.h"
#include "core/runtime/runtime.h"
#include "core/runtime/waiting.h"

namespace npukit::runtime {
namespace {

using Clock = std::chrono::steady_clock;

// A driver without timed waits is polled: at first without sleeping, and then after sleeps that add little to the wait.
constexpr std::chrono::microseconds kLongestSpin{200}, kLongestSleep{2000};
constexpr int kWaitPerSleep = 32;

// A driver may make the caller wait for the stream before it reads a pageable source. Past this size the runtime does
// that for it, since only its own waits can be interrupted.
constexpr uint64_t kLargestQueuedUpload = 256 << 10;

npukit_stream* CreateStream(const Device& device, int priority) {
  npukit_stream* handle;
  Check(device.driver.create_stream(device.ordinal, priority, &handle), "create a stream");
  return handle;
}

npukit_buffer BufferAt(Location location, uint64_t size, uint32_t access) {
  return {location.allocation, location.offset, size, access, 0};
}

std::span<const std::byte> HostBytes(const void* address, uint64_t size) {
  return {static_cast<const std::byte*>(address), size};
}

}  // namespace

std::atomic<int> sync_debug_mode{0};

Event::Event(Device& device) : device(device) {
  Check(device.driver.create_event(device.ordinal, &handle_), "create an event");
}

Event::~Event() {
  Notify(&Observer::Forgotten, *this);
  if (IsRunning()) device.driver.destroy_event(handle_);
}

Graph* Event::capture() const {
  Graph* graph = captured_in_;
  return graph && captured_on_.load()->capture == graph ? graph : nullptr;
}

void Event::Record(Stream& stream) {
  captured_on_ = &stream, captured_in_ = stream.capture.load();
  run_blocking([&] { Mark(stream); });
  Notify(&Observer::Recorded, *this, stream);
  stream.backlog_.Add(0);
}

bool Event::Poll() const {
  if (capture()) captured_on_.load()->RefuseCapture("Event.query");
  return Query() && (Notify(&Observer::SawEvent, *this), true);
}

void Event::Mark(const Stream& stream) { Check(device.driver.record_event(stream.handle, handle_), "record an event"); }

bool Event::Query() const {
  Start();
  return HasHappened();
}

bool Event::HasHappened() const {
  int32_t done;
  Check(device.driver.query_event(handle_, &done), "query an event");
  return done;
}

bool Event::DrainUntil(Clock::time_point deadline) const {
  if (Query()) return true;
  const Clock::time_point start = Clock::now();
  bool has_happened = false;
  WaitInterruptibly([&](std::chrono::nanoseconds patience) {
    const Clock::time_point end = std::min(Clock::now() + patience, deadline);
    for (Clock::time_point now = Clock::now(); now < end && !has_happened; now = Clock::now()) {
      Nap(end - now, now - start);
      has_happened = HasHappened();
    }
    return has_happened || end == deadline;
  });
  return has_happened;
}

void Event::Nap(std::chrono::nanoseconds patience, std::chrono::nanoseconds waited) const {
  if (device.timed_waits) {
    Check(device.timed_waits->await_event(handle_, patience.count()), "wait for an event");
  } else if (waited < kLongestSpin) {
    std::this_thread::yield();
  } else {
    std::this_thread::sleep_for(std::min<std::chrono::nanoseconds>(waited / kWaitPerSleep, kLongestSleep));
  }
}

void Event::Block() const { Check(device.driver.synchronize_event(handle_), "wait for an event"); }

void Event::Synchronize() const {
  if (capture()) captured_on_.load()->RefuseCapture("A wait for the device (Event.synchronize)");
  TimeWait("Event.synchronize", [&] { Drain(); });
  Notify(&Observer::SawEvent, *this);
  device.RaiseFault();
}

void Event::Arm() { Check(device.driver.arm_event(handle_), "arm an event"); }

// It fails only if the device is lost, and then nothing waits.
void Event::Signal() noexcept {
  if (IsRunning()) device.driver.signal_event(handle_);
}

int64_t Event::Time() const {
  uint64_t nanoseconds;
  Check(device.driver.event_time(handle_, &nanoseconds), "time an event");
  return nanoseconds;
}

Stream::Stream(Device& device, int id, int priority)
    : device(device), id(id), priority(priority), handle(CreateStream(device, priority)) {}

bool Stream::Query() const {
  int32_t done;
  Check(device.driver.query_stream(handle, &done), "query a stream");
  return done;
}

void Stream::Drain() const {
  if (Query()) return;
  const uint64_t length = backlog_.length();
  Event end(device);
  end.Mark(*this);
  end.Drain();
  // A driver may show the event a moment before it shows the stream as idle.
  if (backlog_.length() == length) Block();
}

void Stream::Block() const {
  run_blocking([&] { Check(device.driver.synchronize_stream(handle), "wait for a stream"); });
}

bool Stream::Poll() const {
  if (capture) RefuseCapture("Stream.query");
  return Query() && (Notify(&Observer::SawStream, *this), true);
}

void Stream::Synchronize(const char* why) const {
  AllowWait(why);
  TimeWait(why, [&] { Drain(); });
  Notify(&Observer::SawStream, *this);
  device.RaiseFault();
}

void Stream::AllowWait(const char* why) const {
  const int mode = sync_debug_mode.load(std::memory_order_relaxed);
  if (capture) RefuseCapture(std::string("A wait for the device (") + why + ")");
  if (mode == 0) return;
  const std::string text = std::string("called a synchronizing NPU operation (") + why + ")";
  mode == 1 ? warn(text) : throw Error(Error::kRuntime, text);
}

void Stream::RefuseCapture(const std::string& what) const {
  if (capture)
    throw Error(Error::kRuntime,
                what + " is not permitted while " + label() + " is capturing a graph. Move it out of the capture.");
}

std::string Stream::label() const { return "stream " + std::to_string(id) + " of " + device.label(); }

void Stream::Wait(const Event& event) {
  if (Graph* graph = event.capture()) return graph->Join(*this);
  run_blocking([&] { Check(device.driver.wait_event(handle, event.handle_), "wait for an event"); });
  Notify(&Observer::Awaited, *this, event);
  backlog_.AddWait();
}

void Stream::Wait(Stream& other) {
  Event event(other.device);
  try {
    event.Record(other);
  } catch (const Interrupted&) {
    Wait(event);  // It has been recorded, and the caller may rely on the order.
    throw;
  }
  Wait(event);
}

void Stream::Sleep(std::chrono::nanoseconds duration) {
  asleep_until_ = std::max(asleep_until_.load(), std::chrono::steady_clock::now()) + duration;
  run_blocking([&] { DelayStream(device.driver, device.ordinal, handle, asleep_until_); });
  backlog_.AddWait();
}

void Stream::CopyToDevice(Location target, const void* source, uint64_t size) {
  if (size == 0) return;
  static Name& name = Intern("copy to device");
  const bool pinned = Pinned().RecordStream(source, *this);
  const npukit_buffer buffer = BufferAt(target, size, NPUKIT_WRITE);
  if (Graph* graph = capture) {
    if (!pinned) RefuseCapture("A copy from memory that is not pinned");
    return graph->Add({.kind = Work::kCopyToDevice, .op = &name, .buffers = {buffer}, .pinned = Pinned().Hold(source)});
  }
  if (!pinned && size > kLargestQueuedUpload) Drain();
  const auto copy = [&] {
    return device.driver.copy_to_device(handle, target.allocation, target.offset, source, size, pinned);
  };
  Check(Observed({Work::kCopyToDevice, name, name, *this, {&buffer, 1}, HostBytes(source, pinned ? size : 0)}, copy),
        "copy to the device");
  Submitted(CostOfCopy(size));
}

void Stream::CopyToHost(void* target, Location source, uint64_t size, bool non_blocking) {
  if (size == 0) return;
  static Name& name = Intern("copy to host");
  constexpr char kWhy[] = "a copy to the host";
  const bool queued = non_blocking && Pinned().RecordStream(target, *this);
  const npukit_buffer buffer = BufferAt(source, size, NPUKIT_READ);
  if (!queued) AllowWait(kWhy);
  if (Graph* graph = capture)
    return graph->Add({.kind = Work::kCopyToHost, .op = &name, .buffers = {buffer}, .pinned = Pinned().Hold(target)});
  const auto copy = [&] { return device.driver.copy_to_host(handle, target, source.allocation, source.offset, size); };
  const auto submit = [&] {
    Check(Observed({Work::kCopyToHost, name, name, *this, {&buffer, 1}, HostBytes(target, queued ? size : 0)}, copy),
          "copy to the host");
  };
  if (queued) {
    submit();
    return Submitted(CostOfCopy(size));
  }
  // An interrupt frees the target, so the copy is queued only when nothing is left before it.
  TimeWait(kWhy, [&] {
    Drain();
    submit();
    if (!Query()) Block();
  });
  Notify(&Observer::SawStream, *this);
  device.RaiseFault();
}

void Stream::CopyOnDevice(Location target, Location source, uint64_t size) {
  if (size == 0) return;
  static Name& name = Intern("copy on device");
  const npukit_buffer buffers[] = {BufferAt(target, size, NPUKIT_WRITE), BufferAt(source, size, NPUKIT_READ)};
  if (Graph* graph = capture) {
    if (target.device != &device || source.device != &device) RefuseCapture("A copy between devices");
    return graph->Add({.kind = Work::kCopyOnDevice, .op = &name, .buffers = {buffers[0], buffers[1]}});
  }
  const npukit_status status = Observed({Work::kCopyOnDevice, name, name, *this, buffers}, [&] {
    return device.driver.copy_on_device(handle, target.allocation, target.offset, source.allocation, source.offset,
                                        size);
  });
  if (status.code != NPUKIT_DECLINED) {
    Check(status, "copy on the device");
    return Submitted(CostOfCopy(size));
  }
  // The devices cannot reach each other, so the data goes through the host.
  Drain();
  const auto staged = std::make_unique_for_overwrite<std::byte[]>(size);
  source.device->current_stream().CopyToHost(staged.get(), source, size, false);
  Stream& upload = target.device->current_stream();
  upload.CopyToDevice(target, staged.get(), size);
  Wait(upload);
}

void Stream::Submitted(double cost) {
  backlog_.Add(cost);
  if (!device.launch_blocking) return;
  Drain();
  device.RaiseFault();
}

void AwaitUnlocked(const Events& events, std::unique_lock<std::mutex>& lock, Clock::time_point deadline) {
  if (events.empty()) return;
  lock.unlock();
  for (const auto& event : events) event->DrainUntil(deadline);
  lock.lock();
}

void Users::Add(Stream& stream) {
  if (std::ranges::count(streams_, &stream) == 0) streams_.push_back(&stream);
}

bool Users::Close() {
  for (const Stream* stream : streams_) {
    const auto event = std::make_shared<Event>(stream->device);
    event->Mark(*stream);
    events_.push_back(event);
  }
  return !events_.empty();
}

bool Users::Finished() {
  if (!std::ranges::all_of(events_, &Event::Query)) return false;
  streams_.clear();
  events_.clear();
  return true;
}

}  // namespace npukit::runtime

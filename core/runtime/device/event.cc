#include "core/runtime/device/event.h"

#include <algorithm>
#include <thread>

#include "core/runtime/device/device.h"
#include "core/runtime/device/waiting.h"

namespace npukit::runtime {
namespace {

using Clock = std::chrono::steady_clock;

// A driver without timed waits is polled: at first without sleeping, and then after sleeps that add little to the wait.
constexpr std::chrono::microseconds kLongestSpin{200};
constexpr std::chrono::microseconds kLongestSleep{2000};
constexpr int kWaitPerSleep = 32;

npukit_event* CreateEvent(const Device& device, Event::Timing timing) {
  npukit_event* handle = nullptr;
  if (timing == Event::kUntimed && device.event_flags) {
    Check(device.event_flags->create_event_with_flags(device.ordinal, NPUKIT_EVENT_UNTIMED, &handle),
          "create an event");
  } else {
    Check(device.driver.create_event(device.ordinal, &handle), "create an event");
  }
  return handle;
}

}  // namespace

Event::Event(Device& device, Timing timing) : device(device), handle(CreateEvent(device, timing)) {}

Event::~Event() {
  stream_observers.Notify(&StreamObserver::EventDestroyed, *this);
  if (IsRunning()) {
    device.driver.destroy_event(handle);
  }
}

CommandRecorder* Event::capture() const {
  CommandRecorder* recorder = recorded_in_;
  if (recorder && recorded_on_.load()->capture() == recorder) {
    return recorder;
  }
  return nullptr;
}

void Event::RefuseCapture(const char* what) const {
  if (capture()) {
    throw recorded_on_.load()->CaptureError(what);
  }
}

void Event::Record(Stream& stream) {
  static Name& name = Intern("record an event");
  recorded_on_ = &stream;
  recorded_in_ = stream.capture();
  stream.Submit({.op = {&name}, .action = EventRecord{this}});
}

bool Event::Poll() const {
  RefuseCapture("Event.query");
  if (!Query()) {
    return false;
  }
  stream_observers.Notify(&StreamObserver::SawEvent, *this);
  return true;
}

void Event::Synchronize() const {
  RefuseCapture("A wait for the device (Event.synchronize)");
  TimeWait("Event.synchronize", [&] { Drain(); });
  stream_observers.Notify(&StreamObserver::SawEvent, *this);
  device.RaiseFault();
}

void Event::Mark(const Stream& stream) { Check(device.driver.record_event(stream.handle, handle), "record an event"); }

bool Event::Query() const {
  Start();  // Throws in a forked child, where it would never happen.
  return HasHappened();
}

bool Event::HasHappened() const {
  int32_t done = 0;
  Check(device.driver.query_event(handle, &done), "query an event");
  return done != 0;
}

bool Event::DrainUntil(Deadline deadline) const {
  if (Query()) {
    return true;
  }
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
    Check(device.timed_waits->await_event(handle, patience.count()), "wait for an event");
  } else if (waited < kLongestSpin) {
    std::this_thread::yield();
  } else {
    std::this_thread::sleep_for(std::min<std::chrono::nanoseconds>(waited / kWaitPerSleep, kLongestSleep));
  }
}

void Event::AwaitBriefly() const { Check(device.driver.synchronize_event(handle), "wait for an event"); }

void Event::Arm() { Check(device.driver.arm_event(handle), "arm an event"); }

// It fails only if the device is lost, and then nothing waits.
void Event::Signal() noexcept {
  if (IsRunning()) {
    device.driver.signal_event(handle);
  }
}

int64_t Event::Time() const {
  uint64_t nanoseconds = 0;
  Check(device.driver.event_time(handle, &nanoseconds), "time an event");
  return int64_t(nanoseconds);
}

void AwaitUnlocked(const Events& events, std::unique_lock<std::mutex>& lock, Deadline deadline) {
  if (events.empty()) {
    return;
  }
  lock.unlock();
  for (const auto& event : events) {
    event->DrainUntil(deadline);
  }
  lock.lock();
}

}  // namespace npukit::runtime

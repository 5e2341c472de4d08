#include "core/runtime/device/stream.h"

#include <algorithm>

#include "core/runtime/device/batch.h"
#include "core/runtime/device/device.h"
#include "core/runtime/device/language.h"

namespace npukit::runtime {
namespace {

npukit_stream* CreateStream(const Device& device, int priority) {
  npukit_stream* handle = nullptr;
  Check(device.driver.create_stream(device.ordinal, priority, &handle), "create a stream");
  return handle;
}

}  // namespace

std::atomic<int> sync_debug_mode{0};

Stream::Stream(Device& device, int id, int priority)
    : device(device), id(id), priority(priority), handle(CreateStream(device, priority)) {}

void Stream::Wait(const Event& event) {
  static Name& name = Intern("wait for an event");
  Submit({.op = {&name}, .action = EventWait{&event}});
}

void Stream::Wait(Stream& other) {
  Event event(other.device);
  SubmitTogether([&] {
    event.Record(other);
    Wait(event);
  });
}

void Stream::Sleep(std::chrono::nanoseconds duration) {
  static Name& name = Intern("sleep");
  const Deadline until = std::max(asleep_until_.load(), std::chrono::steady_clock::now()) + duration;
  asleep_until_ = until;
  Submit({.op = {&name}, .action = Delay{until}});
}

bool Stream::Poll() const {
  RefuseCapture("Stream.query");
  if (!Query()) {
    return false;
  }
  stream_observers.Notify(&StreamObserver::SawStream, *this);
  return true;
}

void Stream::Synchronize(const char* why) const {
  AllowWait(why);
  TimeWait(why, [&] { Drain(); });
  stream_observers.Notify(&StreamObserver::SawStream, *this);
  device.RaiseFault();
}

bool Stream::Query() const {
  int32_t done = 0;
  Check(device.driver.query_stream(handle, &done), "query a stream");
  return done != 0;
}

void Stream::Drain() const {
  if (Query()) {
    return;
  }
  const uint64_t submissions = backlog_.submissions();
  Event end(device);
  end.Mark(*this);
  end.Drain();
  // A driver may show the event a moment before it shows the stream as idle.
  if (backlog_.submissions() == submissions) {
    AwaitBriefly();
  }
}

void Stream::AwaitBriefly() const {
  run_blocking([&] { Check(device.driver.synchronize_stream(handle), "wait for a stream"); });
}

void Stream::AllowWait(const char* why) const {
  if (capture()) {
    throw CaptureError(std::string("A wait for the device (") + why + ")");
  }
  const int mode = sync_debug_mode.load(std::memory_order_relaxed);
  if (mode == 0) {
    return;
  }
  const std::string text = std::string("called a synchronizing NPU operation (") + why + ")";
  if (mode == 1) {
    warn(text);
  } else {
    throw Error(Error::kRuntime, text);
  }
}

void Stream::HoldBack(bool until_idle) {
  if (Batch* batch = Batch::Current()) {
    backlog_.Settle(/*may_wait=*/false);
    batch->Postpone(*this, until_idle);
    return;
  }
  backlog_.Settle(/*may_wait=*/!works_for_another_thread());
  if (until_idle) {
    Drain();
    device.RaiseFault();
  }
}

bool Stream::BeginCapture(CommandRecorder& recorder) {
  CommandRecorder* none = nullptr;
  return capture_.compare_exchange_strong(none, &recorder);
}

Error Stream::CaptureError(std::string_view what) const {
  return {Error::kRuntime, std::string(what) + " is not permitted while " + label() +
                               " is capturing a graph. Move it out of the capture."};
}

void Stream::RefuseCapture(std::string_view what) const {
  if (capture()) {
    throw CaptureError(what);
  }
}

std::string Stream::label() const { return "stream " + std::to_string(id) + " of " + device.label(); }

}  // namespace npukit::runtime

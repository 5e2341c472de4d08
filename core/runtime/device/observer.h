// What the debugging tools see of streams. They need the names of ops, and come and go while the program runs, so they
// are not layers of the driver's table.
#pragma once

#include <chrono>

#include "core/runtime/device/command.h"
#include "core/runtime/device/observer_list.h"

namespace npukit::runtime {

class Stream;

// Only what a program does is told: the runtime's own waits and events, which depend on timing, are not.
class NPUKIT_API StreamObserver {
 public:
  // A throw refuses the command.
  virtual void Submitting(Stream&, const Command&) {}
  virtual void Submitted(Stream&, const Command&, bool /*accepted*/) noexcept {}

  // The host knows that this much has happened.
  virtual void SawStream(const Stream&) {}
  virtual void SawEvent(const Event&) {}
  virtual void HostWaited(const char* /*why*/, std::chrono::nanoseconds) {}
  virtual void EventDestroyed(const Event&) {}

 protected:
  ~StreamObserver() = default;
};

NPUKIT_API extern ObserverList<StreamObserver> stream_observers;

// Runs `wait`, and tells the observers how long it took.
template <class Wait>
void TimeWait(const char* why, const Wait& wait) {
  if (stream_observers.empty()) {
    wait();
    return;
  }
  const auto start = std::chrono::steady_clock::now();
  wait();
  stream_observers.Notify(&StreamObserver::HostWaited, why, std::chrono::steady_clock::now() - start);
}

}  // namespace npukit::runtime

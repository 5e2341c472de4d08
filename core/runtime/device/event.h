#pragma once

#include <atomic>
#include <chrono>
#include <memory>
#include <mutex>
#include <vector>

#include "core/runtime/device/error.h"

namespace npukit::runtime {

class CommandRecorder;
class Device;
class Stream;

using Deadline = std::chrono::steady_clock::time_point;

// Record, Poll and Synchronize are for a program's own calls: observers see them, and a capture refuses a wait. Mark,
// Query and Drain are the same for the runtime's use, and Drain leaves a fault for the next call that raises one.
// Waits and submissions can be interrupted, as waiting.h says; a submission has then been queued.
class NPUKIT_API Event {
 public:
  // An event that is not timed may cost the device less.
  enum Timing { kUntimed, kTimed };

  explicit Event(Device& device, Timing timing = kUntimed);
  Event(const Event&) = delete;
  ~Event();

  void Record(Stream& stream);
  bool Poll() const;
  void Synchronize() const;

  void Mark(const Stream& stream);
  bool Query() const;
  void Drain() const { DrainUntil(Deadline::max()); }
  // Returns whether it has happened.
  bool DrainUntil(Deadline deadline) const;
  // For a wait that is known to be short. It cannot be interrupted, so the caller may hold a lock.
  void AwaitBriefly() const;

  // Once armed, it happens when another thread signals it. That lets a stream wait for the host.
  void Arm();
  void Signal() noexcept;

  // In nanoseconds on the device's clock. It is timed, and has happened.
  int64_t Time() const;

  // The graph that it was recorded in, while that is still being captured.
  CommandRecorder* capture() const;

  Device& device;
  npukit_event* const handle;

 private:
  void RefuseCapture(const char* what) const;
  bool HasHappened() const;
  // Waits for no more than `patience`, and perhaps for less.
  void Nap(std::chrono::nanoseconds patience, std::chrono::nanoseconds waited) const;

  std::atomic<const Stream*> recorded_on_{nullptr};
  std::atomic<CommandRecorder*> recorded_in_{nullptr};
};

using Events = std::vector<std::shared_ptr<const Event>>;

// Waits for the events with the lock released, but not past the deadline. After a throw, it stays released.
void AwaitUnlocked(const Events& events, std::unique_lock<std::mutex>& lock, Deadline deadline = Deadline::max());

}  // namespace npukit::runtime

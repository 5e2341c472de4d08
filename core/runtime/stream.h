#pragma once

#include <atomic>
#include <chrono>
#include <memory>
#include <vector>

#include "core/runtime/backlog.h"
#include "core/runtime/observer.h"

namespace npukit::runtime {

class Graph;

// A place in device memory.
struct Location {
  Device* device;
  npukit_allocation* allocation;
  uint64_t offset;
};

// 0 lets the host wait for a stream in silence, 1 warns, and 2 throws.
NPUKIT_API extern std::atomic<int> sync_debug_mode;

// Record, Poll and Synchronize are a program's: observers see them, and a capture refuses a wait. Mark, Query and Drain
// are the same for the runtime's own use, and Drain leaves a fault for the next call that raises one. Waits and
// submissions can be interrupted, as waiting.h says; a submission has then been queued.
class NPUKIT_API Event {
 public:
  explicit Event(Device& device);
  Event(const Event&) = delete;
  ~Event();

  void Record(Stream& stream);
  bool Poll() const;
  void Synchronize() const;
  void Mark(const Stream& stream);
  bool Query() const;
  void Drain() const { DrainUntil(std::chrono::steady_clock::time_point::max()); }
  // Returns whether it has happened.
  bool DrainUntil(std::chrono::steady_clock::time_point deadline) const;
  // For a wait that is known to be short. It cannot be interrupted, so the caller may hold a lock.
  void Block() const;
  // Once armed, it happens when another thread signals it. That lets a stream wait for the host.
  void Arm();
  void Signal() noexcept;
  // In nanoseconds on the device's clock. It has happened.
  int64_t Time() const;

  Device& device;

 private:
  friend Stream;
  // The graph that it was recorded in, while that is still being captured.
  Graph* capture() const;
  bool HasHappened() const;
  // Waits for no more than `patience`, and perhaps for less.
  void Nap(std::chrono::nanoseconds patience, std::chrono::nanoseconds waited) const;

  npukit_event* handle_;
  std::atomic<const Stream*> captured_on_{nullptr};
  std::atomic<Graph*> captured_in_{nullptr};
};

class NPUKIT_API Stream {
 public:
  Stream(Device& device, int id, int priority);
  Stream(const Stream&) = delete;

  // As for an event.
  bool Poll() const;
  void Synchronize(const char* why = "Stream.synchronize") const;
  bool Query() const;
  void Drain() const;
  // Where the host waits, or would have to on CUDA: applies the sync debug mode, and throws during a capture.
  void AllowWait(const char* why) const;
  // Throws during a capture. `what` cannot be captured.
  void RefuseCapture(const std::string& what) const;

  void Wait(const Event& event);
  void Wait(Stream& other);
  void Sleep(std::chrono::nanoseconds duration);

  // A pageable source has been read on return. Pinned memory is kept alive until the copy is done.
  void CopyToDevice(Location target, const void* source, uint64_t size);
  // Done on return, unless the target is pinned and `non_blocking` is set.
  void CopyToHost(void* target, Location source, uint64_t size, bool non_blocking);
  void CopyOnDevice(Location target, Location source, uint64_t size);

  // Follows each launch and copy. It waits if the backlog is full, and under NPUKIT_LAUNCH_BLOCKING.
  void Submitted(double cost = 0);

  std::string label() const;

  Device& device;
  const int id, priority;
  npukit_stream* const handle;
  std::atomic<Graph*> capture{nullptr};  // While it is set, work goes there and not to the driver.

 private:
  friend Event;
  void Block() const;

  Backlog backlog_{*this};
  std::atomic<std::chrono::steady_clock::time_point> asleep_until_{};
};

// Runs `wait`, and tells the observers how long it took.
template <class Wait>
void TimeWait(const char* why, const Wait& wait) {
  if (!taken_seats.load(std::memory_order_relaxed)) return wait();
  const auto start = std::chrono::steady_clock::now();
  wait();
  Notify(&Observer::HostWaited, why, std::chrono::steady_clock::now() - start);
}

using Events = std::vector<std::shared_ptr<const Event>>;

// Waits for the events with the lock released, but not past the deadline. After a throw, it stays released.
void AwaitUnlocked(const Events& events, std::unique_lock<std::mutex>& lock,
                   std::chrono::steady_clock::time_point deadline = std::chrono::steady_clock::time_point::max());

// Keeps memory from being reused until the streams that were said to use it are done with it.
class Users {
 public:
  void Add(Stream& stream);
  void Remove(Stream& stream) { std::erase(streams_, &stream); }
  // Notes how far each of the streams has to get. Returns whether there is any.
  bool Close();
  bool Finished();
  const Events& events() const { return events_; }
  const std::vector<Stream*>& streams() const { return streams_; }

 private:
  std::vector<Stream*> streams_;
  Events events_;
};

}  // namespace npukit::runtime

#pragma once

#include <atomic>
#include <chrono>
#include <memory>
#include <vector>

#include "core/runtime/error.h"

namespace npukit::runtime {

class Device;
class Stream;

// A place in device memory.
struct Location {
  Device* device;
  npukit_allocation* allocation;
  uint64_t offset;
};

class NPUKIT_API Event {
 public:
  explicit Event(Device& device);
  Event(const Event&) = delete;
  ~Event();

  void Record(Stream& stream);
  bool Query() const;
  // Waits, and leaves a fault for the next call that raises one.
  void Drain() const;
  // Waits, and raises a fault of the device.
  void Synchronize() const;
  // Once armed, it happens when another thread signals it. That lets a stream wait for the host.
  void Arm();
  void Signal() noexcept;
  // Both have happened.
  double MillisecondsUntil(const Event& end) const;

  Device& device;

 private:
  friend Stream;
  npukit_event* handle_;
};

class NPUKIT_API Stream {
 public:
  Stream(Device& device, int id, int priority);
  Stream(const Stream&) = delete;

  bool Query() const;
  // Waits, and leaves a fault for the next call that raises one.
  void Drain() const;
  // Waits, and raises a fault of the device.
  void Synchronize() const;
  void Wait(const Event& event);
  void Wait(Stream& other);
  void Sleep(std::chrono::nanoseconds duration);

  // A pageable source has been read on return. Pinned memory is kept alive until the copy is done.
  void CopyToDevice(Location target, const void* source, uint64_t size);
  // Done on return, unless the target is pinned and `non_blocking` is set.
  void CopyToHost(void* target, Location source, uint64_t size, bool non_blocking);
  void CopyOnDevice(Location target, Location source, uint64_t size);

  // Follows each launch and copy, for NPUKIT_LAUNCH_BLOCKING.
  void Submitted() const;

  Device& device;
  const int id, priority;
  npukit_stream* const handle;

 private:
  std::atomic<std::chrono::steady_clock::time_point> asleep_until_{};
};

// Keeps memory from being reused until the streams that were said to use it are done with it.
class Users {
 public:
  void Add(Stream& stream);
  // Notes how far each of the streams has to get. Returns whether there is any.
  bool Close();
  bool Finished(bool wait);

 private:
  std::vector<Stream*> streams_;
  std::vector<std::unique_ptr<Event>> events_;
};

}  // namespace npukit::runtime

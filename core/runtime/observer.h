// What the debugging tools see of the runtime. They need the names of ops and the allocator's blocks, and come and go
// while it runs, so they are not tables of the driver's. With none watching, each place costs one test of a word.
#pragma once

#include <atomic>
#include <bit>
#include <chrono>
#include <span>

#include "core/runtime/counters.h"

namespace npukit::runtime {

struct Block;
class Device;
class Event;
class Stream;

// One thing that a stream is given to do.
struct Work {
  enum Kind { kProgram, kKernel, kCopyToDevice, kCopyToHost, kCopyOnDevice, kCollective, kFallback };

  Kind kind;
  const Name& op;
  const Name& kernel;
  Stream& stream;
  std::span<const npukit_buffer> buffers;
  std::span<const std::byte> pinned = {};  // The host's side of a copy that does not wait.
  const npukit_program* program = nullptr;
  const npukit_launch* launch = nullptr;
};

// Only what a program does is told: the runtime's own waits and events, which depend on timing, are not.
class NPUKIT_API Observer {
 public:
  // A throw refuses the work.
  virtual void Submitting(const Work&) {}
  virtual void Submitted(const Work&, bool /*accepted*/) noexcept {}

  virtual void Recorded(const Event&, const Stream&) {}
  virtual void Forgotten(const Event&) {}
  virtual void Awaited(const Stream& /*by*/, const Event&) {}
  // The host knows that this much has happened.
  virtual void SawStream(const Stream&) {}
  virtual void SawEvent(const Event&) {}
  virtual void HostWaited(const char* /*why*/, std::chrono::nanoseconds) {}

  // A throw refuses the allocation.
  virtual void Allocating(uint64_t /*size*/) {}
  virtual void Allocated(const Block&) {}
  virtual void Freeing(const Block&) {}
  virtual void AllocationFailed(const Stream&, uint64_t /*size*/) {}
  virtual void FreeingPinned(std::span<const std::byte>) {}
  // These three come with the allocator locked. A segment is given as its one block.
  virtual void Reusable(const Block&) {}
  virtual void SegmentAdded(const Block&) {}
  virtual void SegmentRemoved(const Block&) {}

 protected:
  ~Observer() = default;
};

// In the order in which they are told.
enum class Seat { kFaults, kSanitizer, kReport, kReportTimes, kProfiler, kMemoryHistory, kCount };

NPUKIT_API extern std::atomic<uint32_t> taken_seats;
NPUKIT_API extern std::atomic<Observer*> seats[int(Seat::kCount)];

// An observer is never destroyed, as a thread may still be in it after it has left.
inline void Watch(Seat seat, Observer& observer) { seats[int(seat)] = &observer, taken_seats |= 1u << int(seat); }
inline void Unwatch(Seat seat) { taken_seats &= ~(1u << int(seat)); }
inline bool IsWatching(Seat seat) { return taken_seats >> int(seat) & 1; }

template <class Method, class... Args>
void NotifySeats(uint32_t taken, Method method, const Args&... args) {
  for (; taken; taken &= taken - 1) (seats[std::countr_zero(taken)].load()->*method)(args...);
}

template <class Method, class... Args>
void Notify(Method method, const Args&... args) {
  if (const uint32_t taken = taken_seats.load(std::memory_order_acquire)) [[unlikely]]
    NotifySeats(taken, method, args...);
}

// Hands work to a stream, by calling `submit`, which gives the driver's status.
template <class Submit>
npukit_status Observed(const Work& work, const Submit& submit) {
  const uint32_t taken = taken_seats.load(std::memory_order_acquire);
  if (!taken) [[likely]]
    return submit();
  NotifySeats(taken, &Observer::Submitting, work);
  try {
    npukit_status status = submit();
    // The observers call the driver, which may then reuse its message.
    thread_local std::string message;
    if (status.message) status.message = (message = status.message).c_str();
    NotifySeats(taken, &Observer::Submitted, work, status.code == NPUKIT_OK);
    return status;
  } catch (...) {
    NotifySeats(taken, &Observer::Submitted, work, false);
    throw;
  }
}

}  // namespace npukit::runtime

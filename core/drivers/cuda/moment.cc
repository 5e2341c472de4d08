#include "core/drivers/cuda/moment.h"

#include <cmath>
#include <condition_variable>
#include <thread>

namespace npukit::cuda {
namespace {

using Clock = std::chrono::steady_clock;

// CUDA has no wait with a time limit, so that is polling. Its own waits never stop spinning.
constexpr std::chrono::milliseconds kLongestSpin{10};
constexpr std::chrono::microseconds kNap{50};
constexpr std::chrono::hours kLongestPatience{1};
// A float of this many milliseconds is still exact to 0.1 microseconds.
constexpr float kAnchorReach = 1000;

struct Releases {
  std::mutex mutex;
  std::condition_variable changed;
  std::atomic<bool> have_ended = false;
};

// Never destroyed: at exit, other threads may still be in a call.
Releases& releases = *new Releases;

void SetAndNotify(std::atomic<bool>& flag) {
  std::unique_lock lock(releases.mutex);
  flag = true;
  lock.unlock();
  releases.changed.notify_all();
}

// CUDA does not say what it gives for events in the wrong order.
float MillisecondsBetween(CUevent from, CUevent to) {
  float milliseconds = 0;
  Check(cu.EventElapsedTime(&milliseconds, from, to), "time an event");
  if (milliseconds > 0) {
    return milliseconds;
  }
  Check(cu.EventElapsedTime(&milliseconds, to, from), "time an event");
  return -milliseconds;
}

}  // namespace

Moment::Moment(const Device& device, bool is_timed) : device_(&device) {
  const ContextScope scope(device);
  Check(cu.EventCreate(&event_, is_timed ? CU_EVENT_DEFAULT : CU_EVENT_DISABLE_TIMING), "create an event");
}

Moment::~Moment() {
  if (event_) {
    const ContextScope scope(*device_, std::nothrow);
    cu.EventDestroy(event_);
  }
}

void Moment::Release() noexcept { SetAndNotify(is_released_); }

void Moment::AwaitRelease() const {
  std::unique_lock lock(releases.mutex);
  releases.changed.wait(lock, [&] { return is_released_ || releases.have_ended; });
  FailIfWaitsHaveEnded();
}

bool Moment::HasHappened() const {
  if (!is_released_) {
    return false;
  }
  if (!event_) {
    return true;
  }
  const ContextScope scope(*device_);
  const CUresult result = cu.EventQuery(event_);
  if (result == CUDA_ERROR_NOT_READY) {
    return false;
  }
  Check(result, "query an event");
  return true;
}

void Moment::Await() const {
  AwaitRelease();
  if (event_) {
    const ContextScope scope(*device_);
    Check(cu.EventSynchronize(event_), "wait for an event");
  }
}

void Moment::AwaitFor(std::chrono::nanoseconds patience) const {
  const Clock::time_point start = Clock::now();
  const Clock::time_point end = start + std::min<std::chrono::nanoseconds>(patience, kLongestPatience);
  std::unique_lock lock(releases.mutex);
  releases.changed.wait_until(lock, end, [&] { return is_released_ || releases.have_ended; });
  lock.unlock();
  for (Clock::time_point now = Clock::now(); now < end && !HasHappened(); now = Clock::now()) {
    FailIfWaitsHaveEnded();
    if (now - start < kLongestSpin) {
      std::this_thread::yield();
    } else {
      std::this_thread::sleep_for(kNap);
    }
  }
}

void EndWaits() { SetAndNotify(releases.have_ended); }

bool HaveWaitsEnded() { return releases.have_ended; }

void FailIfWaitsHaveEnded() {
  if (releases.have_ended) [[unlikely]] {
    throw Failure(NPUKIT_DEVICE_LOST, "the process is exiting");
  }
}

uint64_t DeviceClock::TimeOf(const std::shared_ptr<Moment>& moment) {
  const std::lock_guard lock(mutex_);
  if (moment->time_) {
    return *moment->time_;
  }
  const ContextScope scope(*moment->device());
  const float milliseconds = anchor_ ? MillisecondsBetween(anchor_->event(), moment->event()) : 0;
  const int64_t start = anchor_ ? *anchor_->time_ : std::chrono::nanoseconds(Clock::now().time_since_epoch()).count();
  moment->time_ = start + std::llround(double(milliseconds) * 1e6);
  if (!anchor_ || std::abs(milliseconds) > kAnchorReach) {
    anchor_ = moment;
  }
  return *moment->time_;
}

}  // namespace npukit::cuda

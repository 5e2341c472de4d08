#pragma once

#include <chrono>
#include <memory>
#include <optional>

#include "core/drivers/cuda/device.h"

namespace npukit::cuda {

// What an event stands for, from one record or arming to the next. The host releases it: an armed one at its signal,
// and a recorded one when CUDA has been given the record. From then on its CUevent, if it has one, tells the rest.
class Moment {
 public:
  // One that happens when it is released.
  Moment() = default;
  Moment(const Device& device, bool is_timed);
  Moment(const Moment&) = delete;
  Moment& operator=(const Moment&) = delete;
  ~Moment();

  void Release() noexcept;
  bool is_released() const { return is_released_; }
  void AwaitRelease() const;

  bool HasHappened() const;
  void Await() const;
  void AwaitFor(std::chrono::nanoseconds patience) const;

  const Device* device() const { return device_; }
  CUevent event() const { return event_; }

 private:
  friend class DeviceClock;

  const Device* device_ = nullptr;
  CUevent event_ = nullptr;
  std::atomic<bool> is_released_ = false;
  std::optional<int64_t> time_;  // The clock's lock guards it.
};

// Makes every wait for a release fail with NPUKIT_DEVICE_LOST, now and later.
void EndWaits();
bool HaveWaitsEnded();
void FailIfWaitsHaveEnded();

// CUDA gives only the time between two events, as a float. So times count from an anchor that is kept close to them.
class DeviceClock {
 public:
  // In nanoseconds. The moment is timed, and has happened.
  uint64_t TimeOf(const std::shared_ptr<Moment>& moment);

 private:
  std::mutex mutex_;
  std::shared_ptr<Moment> anchor_;
};

}  // namespace npukit::cuda

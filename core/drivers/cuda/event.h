#pragma once

#include "core/drivers/cuda/activity.h"

namespace npukit::cuda {

// An event of driver.h. Each record or arming gives it a new moment, so those who wait keep the old one.
class Event {
 public:
  Event(Activity& activity, bool is_timed) : activity_(activity), is_timed_(is_timed) {}

  void Record(Stream& stream);
  void Arm();
  void Signal();

  // Null until it is recorded or armed.
  std::shared_ptr<Moment> moment() const;
  uint64_t Time() const;

 private:
  Activity& activity_;
  const bool is_timed_;
  mutable std::mutex mutex_;
  std::shared_ptr<Moment> moment_;
  std::shared_ptr<Moment> armed_;
};

}  // namespace npukit::cuda

#include "core/drivers/cuda/event.h"

namespace npukit::cuda {

void Event::Record(Stream& stream) {
  if (&stream.device != &activity_.device) {
    throw Failure(NPUKIT_INVALID, "an event was recorded on another device than its own");
  }
  std::shared_ptr<Moment> moment = stream.Mark(is_timed_);
  const std::lock_guard lock(mutex_);
  moment_.swap(moment);
}

void Event::Arm() {
  const std::lock_guard lock(mutex_);
  armed_ = std::make_shared<Moment>();
  moment_ = armed_;
}

void Event::Signal() {
  std::unique_lock lock(mutex_);
  const std::shared_ptr<Moment> armed = std::move(armed_);
  // Whoever sees the release may destroy the event.
  lock.unlock();
  if (armed) {
    armed->Release();
  }
}

std::shared_ptr<Moment> Event::moment() const {
  const std::lock_guard lock(mutex_);
  return moment_;
}

uint64_t Event::Time() const {
  const std::shared_ptr<Moment> recorded = moment();
  if (!is_timed_ || !recorded || !recorded->event() || !recorded->HasHappened()) {
    throw Failure(NPUKIT_INVALID, "only a timed event that was recorded and has happened has a time");
  }
  return activity_.clock.TimeOf(recorded);
}

}  // namespace npukit::cuda

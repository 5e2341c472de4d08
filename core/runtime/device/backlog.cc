#include "core/runtime/device/backlog.h"

#include "core/runtime/device/stream.h"
#include "core/runtime/device/waiting.h"

namespace npukit::runtime {
namespace {

// What a stream waits for may need the host to go on first, so its cost holds the host back only this long.
constexpr std::chrono::seconds kPatienceBehindWait{1};
// The weight that earlier measurements keep at each new one.
constexpr double kWeightOfPast = 0.8;

}  // namespace

void Backlog::Settle(bool may_wait) {
  std::unique_lock lock(mutex_);
  if (submissions() >= slice_end_ || cost_ >= Budget() / kSlicesInBudget) {
    EndSlice();
  }
  if (!may_wait) {
    slice_cost_ = 0;  // So every submission comes here, until one may wait.
    return;
  }
  slice_cost_ = Budget() / kSlicesInBudget;
  lock.unlock();
  while (AwaitExcess()) {
    CheckInterrupt();
  }
}

void Backlog::EndSlice() {
  Slice slice{};
  slice.end = std::make_shared<Event>(stream_.device, Event::kTimed);
  ForgetFinished();
  slice.end->Mark(stream_);
  const uint64_t start = slice_end_ - kSliceLength;
  const uint64_t end = submissions();
  slice.length = std::max(end, start) - start;
  slice.cost = cost_.exchange(0);
  slice.has_wait = has_wait_.exchange(false);
  slice.follows_at_once = !slices_.empty();
  slices_.push_back(std::move(slice));
  slice_end_ = end + kSliceLength;
}

void Backlog::ForgetFinished() {
  while (!slices_.empty() && slices_.front().end->Query()) {
    Measure(slices_.front());
    last_finished_ = slices_.front().end;
    slices_.pop_front();
  }
}

void Backlog::Measure(const Slice& slice) {
  if (!slice.follows_at_once || slice.has_wait || slice.cost == 0) {
    return;
  }
  const int64_t nanoseconds = std::max<int64_t>(slice.end->Time() - last_finished_->Time(), 1);
  measured_cost_ = measured_cost_ * kWeightOfPast + slice.cost;
  measured_nanoseconds_ = measured_nanoseconds_ * kWeightOfPast + double(nanoseconds);
}

bool Backlog::AwaitExcess() {
  std::unique_lock lock(mutex_);
  ForgetFinished();
  if (slices_.empty()) {
    return false;
  }
  uint64_t length = 0;
  double cost = 0;
  for (const Slice& slice : slices_) {
    length += slice.length;
    cost += slice.cost;
  }
  const Slice oldest = slices_.front();
  // The oldest is running. It does not count, so that a device always has more to do after one long launch.
  const bool is_too_costly = cost - oldest.cost > Budget() && !oldest.is_stuck;
  const bool is_too_long = length + kSliceLength > kMostLength;
  if (!is_too_costly && !is_too_long) {
    return false;
  }
  lock.unlock();

  if (is_too_long || !oldest.has_wait) {
    oldest.end->Drain();
    return true;
  }
  const bool has_ended = oldest.end->DrainUntil(std::chrono::steady_clock::now() + kPatienceBehindWait);
  lock.lock();
  if (!has_ended && !slices_.empty() && slices_.front().end == oldest.end) {
    slices_.front().is_stuck = true;
  }
  return true;
}

}  // namespace npukit::runtime

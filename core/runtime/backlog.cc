#include "core/runtime/backlog.h"

#include "core/runtime/language.h"
#include "core/runtime/stream.h"
#include "core/runtime/waiting.h"

namespace npukit::runtime {
namespace {

// What a stream waits for may need the host to go on first, so its cost holds the host back only this long.
constexpr std::chrono::seconds kPatienceBehindWait{1};
// The weight that earlier measurements keep at each new one.
constexpr double kMemory = 0.8;

}  // namespace

void Backlog::EndSlice() {
  const bool may_wait = !works_for_another_thread() && !IsSubmittingWhole();
  {
    std::lock_guard lock(mutex_);
    if (length_ >= slice_end_ || cost_ >= Budget() / kSlicesInBudget) {
      const auto end = std::make_shared<Event>(stream_.device);
      ForgetFinished();
      end->Mark(stream_);
      const uint64_t start = slice_end_.exchange(length_ + kSliceLength) - kSliceLength;
      const uint64_t length = std::max(length_.load(), start) - start;
      slices_.push_back({end, length, cost_.exchange(0), has_wait_.exchange(false), !slices_.empty()});
    }
    // With 0, every submission comes here, until one that may wait does so in place of this one.
    slice_cost_ = may_wait ? Budget() / kSlicesInBudget : 0;
  }
  if (!may_wait) return;
  while (AwaitExcess()) CheckInterrupt();
}

void Backlog::ForgetFinished() {
  while (!slices_.empty() && slices_.front().end->Query()) {
    Measure(slices_.front());
    last_finished_ = slices_.front().end;
    slices_.pop_front();
  }
}

void Backlog::Measure(const Slice& slice) {
  if (!slice.follows_at_once || slice.has_wait || slice.cost == 0) return;
  const int64_t nanoseconds = std::max<int64_t>(slice.end->Time() - last_finished_->Time(), 1);
  measured_cost_ = measured_cost_ * kMemory + slice.cost;
  measured_nanoseconds_ = measured_nanoseconds_ * kMemory + nanoseconds;
}

bool Backlog::AwaitExcess() {
  std::unique_lock lock(mutex_);
  ForgetFinished();
  if (slices_.empty()) return false;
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
  if (!is_too_costly && !is_too_long) return false;
  lock.unlock();

  if (is_too_long || !oldest.has_wait) {
    oldest.end->Drain();
  } else if (!oldest.end->DrainUntil(std::chrono::steady_clock::now() + kPatienceBehindWait)) {
    lock.lock();
    if (!slices_.empty() && slices_.front().end == oldest.end) slices_.front().is_stuck = true;
  }
  return true;
}

}  // namespace npukit::runtime

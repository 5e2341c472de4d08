#pragma once

#include <atomic>
#include <deque>
#include <memory>
#include <mutex>

namespace npukit::runtime {

class Event;
class Stream;

// The work that a stream has yet to do. The host is held back once that is about half a second's worth, or 4096
// commands, so that a driver need never block, and an interrupted program does not leave minutes of work behind.
//
// Work is counted in slices, each ended by an event. Their times give the device's speed.
class Backlog {
 public:
  explicit Backlog(Stream& stream) : stream_(stream) {}

  // Counts a command. Threads that race here lose a count, which does no harm.
  void Add(double cost, bool is_wait) {
    submissions_.store(submissions() + 1, std::memory_order_relaxed);
    cost_.store(cost_.load(std::memory_order_relaxed) + cost, std::memory_order_relaxed);
    if (is_wait) {
      has_wait_ = true;
    }
  }

  // Whether Settle is due.
  bool IsSliceFull() const {
    return submissions() >= slice_end_.load(std::memory_order_relaxed) ||
           cost_.load(std::memory_order_relaxed) >= slice_cost_.load(std::memory_order_relaxed);
  }

  // Ends a slice that is full, and waits while the backlog is too large. A thread that may not wait leaves that to the
  // next that may.
  void Settle(bool may_wait);

  uint64_t submissions() const { return submissions_.load(std::memory_order_relaxed); }

 private:
  static constexpr uint64_t kSliceLength = 256;
  static constexpr uint64_t kMostLength = 4096;
  static constexpr double kMostNanoseconds = 5e8;
  static constexpr int kSlicesInBudget = 8;
  // Until it is measured, the device is taken to be one CPU core. The guess has the weight of this much time.
  static constexpr double kFirstCostPerNanosecond = 10;
  static constexpr double kFirstNanoseconds = 1e6;

  struct Slice {
    std::shared_ptr<Event> end;
    uint64_t length;
    double cost;
    bool has_wait;
    bool follows_at_once;  // The slice before was still running when this one was complete.
    bool is_stuck = false;
  };

  void EndSlice();
  void ForgetFinished();
  void Measure(const Slice& slice);
  double Budget() const { return measured_cost_ / measured_nanoseconds_ * kMostNanoseconds; }
  // Waits for the oldest slice if the others are too much. Returns whether it did.
  bool AwaitExcess();

  Stream& stream_;
  std::atomic<uint64_t> submissions_{0};
  std::atomic<uint64_t> slice_end_{kSliceLength};
  std::atomic<double> cost_{0};  // Of the slice that is open.
  std::atomic<double> slice_cost_{kFirstCostPerNanosecond * kMostNanoseconds / kSlicesInBudget};
  std::atomic<bool> has_wait_{false};

  std::mutex mutex_;  // Guards the rest.
  std::deque<Slice> slices_;
  std::shared_ptr<Event> last_finished_;
  double measured_cost_ = kFirstCostPerNanosecond * kFirstNanoseconds;
  double measured_nanoseconds_ = kFirstNanoseconds;
};

}  // namespace npukit::runtime

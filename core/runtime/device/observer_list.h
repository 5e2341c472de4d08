#pragma once

#include <array>
#include <atomic>
#include <bit>
#include <cstdint>

namespace npukit::runtime {

// The debugging tools, in the order in which they are told.
enum class Seat { kFaults, kSanitizer, kReport, kReportTimes, kProfiler, kMemoryHistory, kCount };

// Observers that come and go while other threads notify them. With none, a notification costs one test of a word.
template <class Observer>
class ObserverList {
 public:
  using Seats = uint32_t;  // A bit for each.

  // An observer is never destroyed, as a thread may still be in it after it has been removed.
  void Add(Seat seat, Observer& observer) {
    observers_[int(seat)] = &observer;
    taken_ |= BitOf(seat);
  }
  void Remove(Seat seat) { taken_ &= ~BitOf(seat); }
  void Set(Seat seat, Observer& observer, bool is_watching) {
    if (is_watching) {
      Add(seat, observer);
    } else {
      Remove(seat);
    }
  }
  void Clear() { taken_ = 0; }

  Seats taken() const { return taken_.load(std::memory_order_acquire); }
  bool empty() const { return taken() == 0; }

  // Calls a method of each observer.
  template <class Method, class... Args>
  void Notify(Method method, const Args&... args) const {
    if (const Seats seats = taken()) [[unlikely]] {
      ForEach(seats, [&](Observer& observer) { (observer.*method)(args...); });
    }
  }

  // For a pair of notifications, which must reach the same observers.
  template <class Visit>
  void ForEach(Seats seats, const Visit& visit) const {
    while (seats) {
      visit(*observers_[std::countr_zero(seats)].load());
      seats &= seats - 1;
    }
  }

 private:
  static Seats BitOf(Seat seat) { return Seats{1} << int(seat); }

  std::atomic<Seats> taken_{0};
  std::array<std::atomic<Observer*>, size_t(Seat::kCount)> observers_{};
};

}  // namespace npukit::runtime

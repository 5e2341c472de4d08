// Waiting between threads that share cores with each other and with Python.
#pragma once

#include <sched.h>

#include <atomic>
#include <chrono>
#include <condition_variable>
#include <mutex>
#include <optional>

namespace npukit::host {

// For sections of a few microseconds, where a mutex would put a thread to sleep for far longer.
class SpinLock {
 public:
  void lock() {
    for (int tries = 0; held_.exchange(true, std::memory_order_acquire);) {
      while (held_.load(std::memory_order_relaxed)) ++tries < 200 ? __builtin_ia32_pause() : void(sched_yield());
    }
  }
  void unlock() { held_.store(false, std::memory_order_release); }

 private:
  std::atomic<bool> held_{false};
};

// Lets threads wait for a condition on sequentially consistent atomics.
class Signal {
 public:
  // Polls for `patience`, yielding so that a thread with work can have the core, and then sleeps, up to `timeout`.
  template <class Condition>
  void Await(std::chrono::microseconds patience, Condition done, std::optional<std::chrono::nanoseconds> timeout = {}) {
    if (done()) return;
    const auto deadline = std::chrono::steady_clock::now() + patience;
    do {
      for (int i = 0; i < 32; ++i) {
        __builtin_ia32_pause();
        if (done()) return;
      }
      sched_yield();
    } while (std::chrono::steady_clock::now() < deadline);
    std::unique_lock lock(mutex_);
    ++sleepers_;
    if (timeout) {
      wake_.wait_for(lock, *timeout, done);
    } else {
      wake_.wait(lock, done);
    }
    --sleepers_;
  }

  // Follows a change to what a condition reads. It costs nothing while no thread sleeps.
  void Notify() {
    if (sleepers_ == 0) return;
    mutex_.lock();  // A thread that has found its condition false is asleep by the time this returns.
    mutex_.unlock();
    wake_.notify_all();
  }

 private:
  std::mutex mutex_;
  std::condition_variable wake_;
  std::atomic<int> sleepers_{0};
};

}  // namespace npukit::host

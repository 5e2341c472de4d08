#pragma once

#include <pthread.h>

#include <condition_variable>
#include <deque>
#include <functional>
#include <memory>
#include <mutex>
#include <thread>
#include <utility>

#include "core/runtime/device/waiting.h"

namespace npukit::distributed {

// Runs jobs in order, in a thread that starts with the first. The thread outlives this object if a job is waiting.
class Worker {
 public:
  Worker() = default;
  Worker(const Worker&) = delete;
  ~Worker() {
    std::lock_guard lock(state_->mutex);
    state_->abandoned = true;
    state_->changed.notify_all();
  }

  // Jobs do not throw.
  void Submit(std::function<void()> job) {
    std::lock_guard lock(state_->mutex);
    if (!std::exchange(started_, true)) std::thread(Work, state_).detach();
    state_->jobs.push_back(std::move(job));
    state_->changed.notify_all();
  }

  bool idle() const {
    std::lock_guard lock(state_->mutex);
    return state_->jobs.empty();
  }

  void Drain() const {
    if (idle()) return;
    runtime::WaitInterruptibly([&](std::chrono::nanoseconds patience) {
      std::unique_lock lock(state_->mutex);
      return state_->changed.wait_for(lock, patience, [&] { return state_->jobs.empty(); });
    });
  }

 private:
  struct State {
    std::mutex mutex;
    std::condition_variable changed;
    std::deque<std::function<void()>> jobs;  // The first stays while it runs.
    bool abandoned = false;
  };

  static void Work(std::shared_ptr<State> state) {
    pthread_setname_np(pthread_self(), "npuccl");
    std::unique_lock lock(state->mutex);
    while (true) {
      state->changed.wait(lock, [&] { return !state->jobs.empty() || state->abandoned; });
      if (state->jobs.empty()) return;
      std::function<void()> job = std::move(state->jobs.front());
      lock.unlock();
      job();
      job = nullptr;
      lock.lock();
      state->jobs.pop_front();
      state->changed.notify_all();
    }
  }

  const std::shared_ptr<State> state_ = std::make_shared<State>();
  bool started_ = false;
};

}  // namespace npukit::distributed

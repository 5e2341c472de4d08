#include "core/runtime/device/delay.h"

#include <condition_variable>
#include <functional>
#include <map>
#include <thread>

namespace npukit::runtime {
namespace {

class Timer {
 public:
  void At(Deadline deadline, std::function<void()> action) {
    const std::lock_guard lock(mutex_);
    if (is_stopped_) {
      action();
      return;
    }
    if (!thread_.joinable()) {
      thread_ = std::thread(&Timer::Run, this);
    }
    actions_.emplace(deadline, std::move(action));
    changed_.notify_one();
  }

  void Stop() {
    std::unique_lock lock(mutex_);
    is_stopped_ = true;
    changed_.notify_one();
    lock.unlock();
    if (thread_.joinable()) {
      thread_.join();
    }
  }

 private:
  void Run() {
    std::unique_lock lock(mutex_);
    while (!is_stopped_ || !actions_.empty()) {
      if (actions_.empty()) {
        changed_.wait(lock);
        continue;
      }
      const auto first = actions_.begin();
      const Deadline deadline = first->first;
      if (!is_stopped_ && std::chrono::steady_clock::now() < deadline) {
        changed_.wait_until(lock, deadline);
        continue;
      }
      first->second();
      actions_.erase(first);
    }
  }

  std::mutex mutex_;
  std::condition_variable changed_;
  std::multimap<Deadline, std::function<void()>> actions_;
  std::thread thread_;
  bool is_stopped_ = false;
};

// Never destroyed, because a forked child has its copy but not its thread.
Timer& timer = *new Timer;

}  // namespace

void DelayStream(const npukit_driver& driver, uint32_t device, npukit_stream* stream, Deadline deadline) {
  npukit_event* handle = nullptr;
  Check(driver.create_event(device, &handle), "create an event");
  const std::shared_ptr<npukit_event> event(handle, driver.destroy_event);
  Check(driver.arm_event(handle), "arm an event");
  // Before the wait, which blocks on a driver that has no queue.
  timer.At(deadline, [event, signal = driver.signal_event] { signal(event.get()); });
  Check(driver.wait_event(stream, handle), "wait for an event");
}

void StopDelays() { timer.Stop(); }

}  // namespace npukit::runtime

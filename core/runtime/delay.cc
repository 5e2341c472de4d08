#include "core/runtime/delay.h"

#include <condition_variable>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <thread>

namespace npukit::runtime {
namespace {

class Timer {
 public:
  void At(Deadline deadline, std::function<void()> action) {
    std::unique_lock lock(mutex_);
    if (stopped_) return action();
    if (!thread_.joinable()) thread_ = std::thread(&Timer::Run, this);
    actions_.emplace(deadline, std::move(action));
    changed_.notify_one();
  }

  void Stop() {
    std::unique_lock lock(mutex_);
    stopped_ = true;
    changed_.notify_one();
    lock.unlock();
    if (thread_.joinable()) thread_.join();
  }

 private:
  void Run() {
    std::unique_lock lock(mutex_);
    while (!stopped_ || !actions_.empty()) {
      if (actions_.empty()) {
        changed_.wait(lock);
      } else if (const Deadline next = actions_.begin()->first; !stopped_ && std::chrono::steady_clock::now() < next) {
        changed_.wait_until(lock, next);
      } else {
        actions_.extract(actions_.begin()).mapped()();
      }
    }
  }

  std::mutex mutex_;
  std::condition_variable changed_;
  std::multimap<Deadline, std::function<void()>> actions_;
  std::thread thread_;
  bool stopped_ = false;
};

// Never destroyed, because a forked child has its copy but not its thread.
Timer& timer = *new Timer;

}  // namespace

void DelayStream(const npukit_driver& driver, uint32_t device, npukit_stream* stream, Deadline deadline) {
  npukit_event* handle;
  Check(driver.create_event(device, &handle), "create an event");
  const std::shared_ptr<npukit_event> event(handle, driver.destroy_event);
  Check(driver.arm_event(handle), "arm an event");
  // Before the wait, which blocks on a driver that has no queue.
  timer.At(deadline, [event, signal = driver.signal_event] { signal(event.get()); });
  Check(driver.wait_event(stream, handle), "wait for an event");
}

void StopDelays() { timer.Stop(); }

}  // namespace npukit::runtime

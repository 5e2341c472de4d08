#pragma once

#include <deque>
#include <functional>
#include <memory>
#include <thread>

#include "core/drivers/host/signal.h"

namespace npukit::host {

// One recording of an event.
struct Moment {
  std::atomic<bool> happened{false};
  uint64_t nanoseconds = 0;
};

// Where every thread waits for moments, so that closing the driver can release them all.
class Timeline {
 public:
  void Mark(Moment& moment);
  // False if the driver closed first, or the time ran out.
  bool Await(const Moment& moment, std::optional<std::chrono::nanoseconds> timeout = {});
  void Close();
  bool closed() const { return closed_; }

 private:
  Signal changed_;
  std::atomic<bool> closed_{false};
};

// An ordered queue of tasks, with a thread that starts when the first has to wait.
class Stream {
 public:
  explicit Stream(Timeline& timeline) : timeline_(timeline) {}
  ~Stream() { Stop(); }

  // Whether every task has run and every moment has happened.
  bool settled() {
    return TryRun([] {});
  }

  // Runs `task` here if nothing is ahead of it: waking a thread would take longer than a small task does.
  template <class Task>
  bool TryRun(const Task& task) {
    if (!idle()) return false;
    std::lock_guard lock(lock_);
    if (!idle()) return false;
    task();
    return true;
  }

  // Tasks do not throw. The runtime bounds their number.
  void Enqueue(std::function<void()> task) { Push({std::move(task), nullptr}); }

  // Makes the moment happen after the tasks so far. Whoever sees it finds the stream idle, if it was the last.
  void Mark(std::shared_ptr<Moment> moment);

  // Finishes the task that is running, and drops the others.
  void Stop();

 private:
  struct Entry {
    std::function<void()> task;
    std::shared_ptr<Moment> moment;
  };

  bool idle() const { return unfinished_ == 0; }
  void Push(Entry entry);
  void Work();

  Timeline& timeline_;
  SpinLock lock_;  // Guards the queue and the thread.
  std::deque<Entry> queue_;
  std::thread thread_;
  std::atomic<int64_t> unfinished_{0};
  std::atomic<bool> stopped_{false};
  Signal filled_;
};

}  // namespace npukit::host

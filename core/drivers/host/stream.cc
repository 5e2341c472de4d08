#include "core/drivers/host/stream.h"

#include <pthread.h>

namespace npukit::host {

using namespace std::chrono_literals;

void Timeline::Mark(Moment& moment) {
  moment.nanoseconds = std::chrono::steady_clock::now().time_since_epoch() / 1ns;
  moment.happened = true;
  changed_.Notify();
}

bool Timeline::Await(const Moment& moment) {
  changed_.Await(20us, [&] { return moment.happened || closed_; });
  return moment.happened;
}

void Timeline::Close() {
  closed_ = true;
  changed_.Notify();
}

void Stream::Mark(std::shared_ptr<Moment> moment) {
  if (!TryRun([&] { timeline_.Mark(*moment); })) Push({nullptr, std::move(moment)});
}

void Stream::Push(Entry entry) {
  if (unfinished_ >= kDepth) drained_.Await(0us, [&] { return unfinished_ <= kDepth / 2 || stopped_; });
  {
    std::lock_guard lock(lock_);
    if (stopped_) return;
    if (!thread_.joinable()) thread_ = std::thread(&Stream::Work, this);
    queue_.push_back(std::move(entry));
    ++unfinished_;
  }
  filled_.Notify();
}

void Stream::Work() {
  pthread_setname_np(pthread_self(), "npukit-stream");
  while (true) {
    filled_.Await(300us, [&] { return unfinished_ > 0 || stopped_; });
    if (stopped_ || timeline_.closed()) return;
    std::unique_lock lock(lock_);
    const Entry entry = std::move(queue_.front());
    queue_.pop_front();
    if (entry.task) {
      lock.unlock();
      entry.task();
    }
    // The lock keeps a later moment from happening before this one.
    if (--unfinished_ == kDepth / 2) drained_.Notify();
    if (entry.moment) timeline_.Mark(*entry.moment);
  }
}

void Stream::Stop() {
  std::thread thread;
  {
    std::lock_guard lock(lock_);
    stopped_ = true;
    thread.swap(thread_);
  }
  filled_.Notify();
  drained_.Notify();
  if (thread.joinable()) thread.join();
}

}  // namespace npukit::host

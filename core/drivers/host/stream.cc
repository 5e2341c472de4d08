#include "core/drivers/host/stream.h"

#include "core/drivers/host/threads.h"

namespace npukit::host {

using namespace std::chrono_literals;

void Timeline::Mark(Moment& moment) {
  moment.nanoseconds = std::chrono::steady_clock::now().time_since_epoch() / 1ns;
  moment.happened = true;
  changed_.Notify();
}

bool Timeline::Await(const Moment& moment, std::optional<std::chrono::nanoseconds> timeout) {
  changed_.Await(20us, [&] { return moment.happened || closed_; }, timeout);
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
  {
    std::lock_guard lock(lock_);
    if (stopped_) return;
    if (!thread_.joinable()) thread_ = StartThread("npukit-stream", [this] { Work(); });
    queue_.push_back(std::move(entry));
    ++unfinished_;
  }
  filled_.Notify();
}

void Stream::Work() {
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
    --unfinished_;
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
  if (thread.joinable()) thread.join();
}

}  // namespace npukit::host

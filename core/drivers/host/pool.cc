#include "core/drivers/host/pool.h"

#include <algorithm>

#include "core/drivers/host/threads.h"

namespace npukit::host {

using namespace std::chrono_literals;

void Pool::Share(Job& job, int64_t count) {
  for (int i = 0; i < job.range_count; ++i) {
    job.ranges[i].next.store((count * i + job.range_count - 1) / job.range_count, std::memory_order_relaxed);
    job.ranges[i].end = (count * (i + 1) + job.range_count - 1) / job.range_count;
  }
  {
    std::lock_guard lock(lock_);
    for (int seat = helpers_.size() + 1; !stopped_ && seat < threads_; ++seat)
      helpers_.push_back(StartThread("npukit-pool", [this, seat] { Help(seat); }));
    jobs_.push_back(&job);
  }
  ++posts_;
  posted_.Notify();
  Work(job, 0);
  {
    std::lock_guard lock(lock_);
    std::erase(jobs_, &job);
  }
  // Sleeping frees this core for a helper that lost its own in the middle of a chunk.
  left_.Await(50us, [&] { return job.helpers == 0; });
  if (job.failure) std::rethrow_exception(job.failure);
}

void Pool::Help(int seat) {
  while (!stopped_) {
    const uint64_t seen = posts_;
    Job* job = nullptr;
    {
      std::lock_guard lock(lock_);
      const auto open = std::ranges::find_if(jobs_, &Job::is_open);
      if (open != jobs_.end()) ++(job = *open)->helpers;
    }
    if (job) {
      Work(*job, seat);
      if (--job->helpers == 0) left_.Notify();
    } else {
      posted_.Await(300us, [&] { return posts_ != seen || stopped_; });
    }
  }
}

void Pool::Work(Job& job, int seat) {
  in_chunk_ = true;
  try {
    for (int turn = 0; turn < job.range_count; ++turn) {
      Range& range = job.ranges[(seat + turn) % job.range_count];
      for (int64_t i; (i = range.next++) < range.end;) job.call(job.closure, i);
    }
  } catch (...) {
    if (!job.failed.exchange(true)) job.failure = std::current_exception();
    for (Range& range : job.ranges) range.next = range.end;
  }
  in_chunk_ = false;
}

void Pool::Stop() {
  std::vector<std::thread> helpers;
  {
    std::lock_guard lock(lock_);
    stopped_ = true;
    helpers.swap(helpers_);
  }
  posted_.Notify();
  for (std::thread& helper : helpers) helper.join();
}

}  // namespace npukit::host

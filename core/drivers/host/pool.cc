#include "core/drivers/host/pool.h"

#include <pthread.h>

#include <algorithm>

namespace npukit::host {

using namespace std::chrono_literals;

void Pool::Share(Job& job) {
  {
    std::lock_guard lock(lock_);
    while (!stopped_ && std::ssize(helpers_) + 1 < threads_) helpers_.emplace_back(&Pool::Help, this);
    jobs_.push_back(&job);
  }
  ++posts_;
  posted_.Notify();
  Work(job);
  {
    std::lock_guard lock(lock_);
    std::erase(jobs_, &job);
  }
  // Sleeping frees this core for a helper that lost its own in the middle of a chunk.
  left_.Await(50us, [&] { return job.helpers == 0; });
  if (job.failure) std::rethrow_exception(job.failure);
}

void Pool::Help() {
  pthread_setname_np(pthread_self(), "npukit-pool");
  while (!stopped_) {
    const uint64_t seen = posts_;
    Job* job = nullptr;
    {
      std::lock_guard lock(lock_);
      const auto open = std::ranges::find_if(jobs_, [](Job* j) { return j->next < j->count; });
      if (open != jobs_.end()) ++(job = *open)->helpers;
    }
    if (job) {
      Work(*job);
      if (--job->helpers == 0) left_.Notify();
    } else {
      posted_.Await(300us, [&] { return posts_ != seen || stopped_; });
    }
  }
}

void Pool::Work(Job& job) {
  in_chunk_ = true;
  try {
    for (int64_t i; (i = job.next++) < job.count;) job.call(job.closure, i);
  } catch (...) {
    if (!job.failed.exchange(true)) job.failure = std::current_exception();
    job.next = job.count;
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

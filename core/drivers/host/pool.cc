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
  if (!has_started_) Start();
  // A job with few chunks disturbs only as many helpers.
  const int seats = std::min<int64_t>(threads_, count);
  const auto claim = [&](Board& board) { return !board.is_taken.exchange(true); };
  Board* const board = std::find_if(boards_, std::end(boards_), claim);
  const bool is_posted = board != std::end(boards_);
  if (is_posted) {
    board->job = &job;
    for (int seat = 1; seat < seats; ++seat) {
      ++seats_[seat].posts;
      seats_[seat].posted.Notify();
    }
  }
  Work(job, 0);
  if (is_posted) {
    board->job = nullptr;
    // Sleeping frees this core for a helper that lost its own in the middle of a chunk.
    left_.Await(50us, [&] { return board->visitors == 0; });
    board->is_taken = false;
  }
  if (job.failure) std::rethrow_exception(job.failure);
}

void Pool::Start() {
  std::lock_guard lock(mutex_);
  for (int seat = helpers_.size() + 1; !stopped_ && seat < threads_; ++seat)
    helpers_.push_back(StartThread("npukit-pool", [this, seat] { Help(seat); }));
  has_started_ = true;
}

void Pool::Help(int seat) {
  Seat& own = seats_[seat];
  while (!stopped_) {
    const uint64_t seen = own.posts;
    for (Board& board : boards_) {
      if (!board.job) continue;
      ++board.visitors;
      if (Job* job = board.job) Work(*job, seat);
      if (--board.visitors == 0) left_.Notify();
    }
    own.posted.Await(300us, [&] { return own.posts != seen || stopped_; });
  }
}

void Pool::Work(Job& job, int seat) {
  in_chunk_ = true;
  try {
    for (int turn = 0; turn < job.range_count; ++turn) {
      Range& range = job.ranges[(seat + turn) % job.range_count];
      // Reading first leaves a finished range in the other threads' caches.
      for (int64_t i; range.next < range.end && (i = range.next++) < range.end;) job.call(job.closure, i);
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
    std::lock_guard lock(mutex_);
    stopped_ = true;
    helpers.swap(helpers_);
  }
  for (Seat& seat : seats_) seat.posted.Notify();
  for (std::thread& helper : helpers) helper.join();
}

}  // namespace npukit::host

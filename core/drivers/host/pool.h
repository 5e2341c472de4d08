#pragma once

#include <algorithm>
#include <exception>
#include <thread>
#include <vector>

#include "core/drivers/host/signal.h"

namespace npukit::host {

// The one pool of the process. A caller and the helpers claim chunks until none is left, so a helper that has no
// core delays nobody, where a barrier would stall them all.
class Pool {
 public:
  // Starts no thread until there is work to share.
  explicit Pool(int threads) : threads_(threads), seats_(threads) {}
  ~Pool() { Stop(); }

  int threads() const { return threads_; }
  // Whether this thread is inside a chunk.
  static bool in_chunk() { return in_chunk_; }

  // Calls `chunk(i)` for each i below `count`, and rethrows an exception of one of them. Each thread starts on a range
  // of its own, so that it finds in its cache what it wrote in the launch before. `in_turns` makes that one range.
  template <class Chunk>
  void Run(int64_t count, const Chunk& chunk, bool in_turns = false) {
    if (count <= 1 || threads_ == 1 || in_chunk_) {
      for (int64_t i = 0; i < count; ++i) chunk(i);
      return;
    }
    const int ranges = in_turns ? 1 : std::min<int64_t>({threads_, kMostRanges, count});
    Job job{[](const void* closure, int64_t i) { (*static_cast<const Chunk*>(closure))(i); }, &chunk, ranges};
    Share(job, count);
  }

  // Afterwards callers do all their chunks themselves.
  void Stop();

 private:
  static constexpr int kMostRanges = 32;

  struct alignas(64) Range {
    std::atomic<int64_t> next;
    int64_t end;
  };

  struct Job {
    void (*call)(const void* closure, int64_t i);
    const void* closure;
    int range_count;
    Range ranges[kMostRanges] = {};
    alignas(64) std::atomic<bool> failed{false};
    std::exception_ptr failure{};
  };

  // Where a caller posts its job. The job lives until it is taken down and the visitors have left.
  struct alignas(64) Board {
    std::atomic<bool> is_taken{false};
    std::atomic<Job*> job{nullptr};
    std::atomic<int> visitors{0};
  };

  // Each helper waits on a cache line of its own.
  struct alignas(64) Seat {
    std::atomic<uint64_t> posts{0};
    Signal posted;
  };

  void Start();
  void Share(Job& job, int64_t count);
  void Help(int seat);
  static void Work(Job& job, int seat);

  static inline thread_local bool in_chunk_ = false;
  const int threads_;
  std::vector<Seat> seats_;
  Board boards_[8];   // A caller that finds none free works alone.
  std::mutex mutex_;  // Guards the helpers.
  std::vector<std::thread> helpers_;
  std::atomic<bool> has_started_{false};
  std::atomic<bool> stopped_{false};
  Signal left_;
};

}  // namespace npukit::host

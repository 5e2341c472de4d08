#pragma once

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
  explicit Pool(int threads) : threads_(threads) {}
  ~Pool() { Stop(); }

  int threads() const { return threads_; }
  // Whether this thread is inside a chunk.
  static bool in_chunk() { return in_chunk_; }

  // Calls `chunk(i)` for each i below `count`, and rethrows an exception of one of them.
  template <class Chunk>
  void Run(int64_t count, const Chunk& chunk) {
    if (count <= 1 || threads_ == 1 || in_chunk_) {
      for (int64_t i = 0; i < count; ++i) chunk(i);
      return;
    }
    Job job{[](const void* closure, int64_t i) { (*static_cast<const Chunk*>(closure))(i); }, &chunk, count};
    Share(job);
  }

  // Afterwards callers do all their chunks themselves.
  void Stop();

 private:
  struct Job {
    void (*call)(const void* closure, int64_t i);
    const void* closure;
    int64_t count;
    alignas(64) std::atomic<int64_t> next{0};
    alignas(64) std::atomic<int> helpers{0};
    std::atomic<bool> failed{false};
    std::exception_ptr failure{};
  };

  void Share(Job& job);
  void Help();
  static void Work(Job& job);

  static inline thread_local bool in_chunk_ = false;
  const int threads_;
  SpinLock lock_;  // Guards the two vectors.
  std::vector<Job*> jobs_;
  std::vector<std::thread> helpers_;
  std::atomic<uint64_t> posts_{0};
  std::atomic<bool> stopped_{false};
  Signal posted_, left_;
};

}  // namespace npukit::host

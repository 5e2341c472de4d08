#pragma once

#include <array>
#include <deque>
#include <functional>
#include <optional>
#include <span>
#include <thread>

#include "core/drivers/cuda/compiler.h"
#include "core/drivers/cuda/faults.h"
#include "core/drivers/cuda/memory.h"
#include "core/drivers/cuda/moment.h"

namespace npukit::cuda {

struct Geometry {
  std::array<uint32_t, 3> grid = {1, 1, 1};
  std::array<uint32_t, 3> block = {1, 1, 1};
  uint32_t shared_bytes = 0;  // Dynamic ones.
};

// The value of one parameter of a kernel.
struct Argument {
  const void* data;
  size_t size;
};

// A CUstream. While it has to wait for the host, its work stays in a backlog, which a thread hands to CUDA afterwards.
// The GPU itself must never wait for the host: any call that waits for the whole device would then deadlock, such as
// freeing memory or loading a module, and torch.cuda makes those too.
class Stream {
 public:
  static constexpr size_t kScratchSize = size_t{4} << 20;
  static constexpr size_t kMostArguments = 512;

  // While it lives, the context is current and no other thread's work is queued.
  class Turn {
   public:
    explicit Turn(Stream& stream) : lock_(stream.mutex_), scope_(stream.device) {}

   private:
    const std::lock_guard<std::recursive_mutex> lock_;
    const ContextScope scope_;
  };

  Stream(const Device& device, Faults& faults, int priority);
  ~Stream();

  // Queues a kernel. The arguments have been copied when it returns. `launch_id` is for a failure that shows later.
  void Launch(uint64_t launch_id, const Kernel& kernel, const Geometry& geometry, std::span<const Argument> arguments);

  // The same, from values whose types are those of the parameters.
  template <class... Values>
  void LaunchWith(uint64_t launch_id, const Kernel& kernel, const Geometry& geometry, const Values&... values) {
    const std::array<Argument, sizeof...(Values)> arguments = {Argument{&values, sizeof values}...};
    Launch(launch_id, kernel, geometry, arguments);
  }

  // Calls `work(CUstream)` with the context current, to queue a library's work there. That is at once unless the stream
  // waits for the host. Then a copy of `work` is called later in another thread, so it must capture by value. The
  // CUstream may be capturing, so `work` must not wait or allocate. It is not always the same one.
  template <class Work>
  void Submit(uint64_t launch_id, const Work& work) {
    const Turn turn(*this);
    if (is_held_back_) {
      Defer({.launch_id = launch_id, .work = work});
    } else {
      work(handle_);
    }
  }

  // The address of an npukit_fault. The thread that changes `kind` from 0 by atomicCAS must then write `launch_id`,
  // `value` and `limit`, all three. It lies in host memory, so read `kind` as volatile first, and only on a fault.
  CUdeviceptr fault_record() const { return fault_record_.address; }
  // kScratchSize bytes with any contents, which are a launch's own from its first kernel to its last.
  CUdeviceptr scratch();

  // Later work waits for the moment.
  void Wait(const std::shared_ptr<Moment>& moment);
  // The moment when the work so far has finished.
  std::shared_ptr<Moment> Mark(bool is_timed);
  bool IsIdle() const;
  void Synchronize();
  // Waits until CUDA has been given the work so far.
  void AwaitBacklog();
  // After EndWaits: drops the backlog, and waits for what CUDA has been given.
  void Close() noexcept;

  // Work may be put on it directly only while the stream is not held back.
  CUstream handle() const { return handle_; }
  bool is_held_back() const { return is_held_back_; }

  const Device& device;

 private:
  struct Deferred {
    uint64_t launch_id = 0;
    std::function<void(CUstream)> work = nullptr;
    std::shared_ptr<Moment> releases = nullptr;  // Once the work has left the backlog.
  };

  // With the lock held.
  void Defer(Deferred deferred);
  void WorkOffBacklog();
  void Run(const Deferred& deferred) noexcept;

  Faults& faults_;
  Faults::Record fault_record_;
  CUstream handle_ = nullptr;
  std::atomic<bool> is_held_back_ = false;  // Whether there is a backlog. Only the thread uses the CUstream then.
  std::recursive_mutex mutex_;              // Guards the rest.
  std::optional<DeviceMemory> scratch_;
  std::deque<Deferred> backlog_;
  std::jthread thread_;
};

}  // namespace npukit::cuda

#pragma once

#include <array>
#include <functional>
#include <span>

#include "core/drivers/cuda/compiler.h"
#include "core/drivers/cuda/memory.h"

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

class Stream {
 public:
  static constexpr size_t kScratchSize = size_t{4} << 20;
  static constexpr size_t kMostArguments = 512;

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
    const std::lock_guard lock(mutex_);
    if (IsHeldBack()) {
      Defer(launch_id, work);
      return;
    }
    const ContextScope scope(device);
    work(target());
  }

  // The address of an npukit_fault. The thread that changes `kind` from 0 by atomicCAS must then write `launch_id`,
  // `value` and `limit`, all three. It lies in host memory, so read `kind` as volatile first, and only on a fault.
  CUdeviceptr fault_record() const;
  // kScratchSize bytes with any contents, which are a launch's own from its first kernel to its last.
  CUdeviceptr scratch();

  const Device& device;

 private:
  bool IsHeldBack() const;
  CUstream target() const;
  void Defer(uint64_t launch_id, std::function<void(CUstream)> work);

  std::recursive_mutex mutex_;
};

}  // namespace npukit::cuda

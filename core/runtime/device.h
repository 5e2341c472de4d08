#pragma once

#include <array>
#include <mutex>

#include "core/runtime/caching_allocator.h"
#include "core/runtime/launcher.h"
#include "core/runtime/runtime.h"
#include "core/runtime/stream.h"

namespace npukit::runtime {

class NPUKIT_API Device {
 public:
  Device(const npukit_driver& driver, int index, uint32_t ordinal, bool launch_blocking);

  // Stream 0 is the default. As on CUDA, the others come from two pools, one for each priority, and never go away.
  Stream& stream(int id) {
    Stream* made = id >= 0 && id < std::ssize(streams_) ? streams_[id].load(std::memory_order_acquire) : nullptr;
    return made ? *made : MakeStream(id);
  }
  Stream& current_stream() { return stream(CurrentStreamId(index)); }
  Stream& NextPooledStream(bool urgent);

  // Waits for every stream, and raises a fault.
  void Synchronize();
  // Throws the first error of queued work since the last call, with the name of its op.
  void RaiseFault();

  std::string label() const { return "npu:" + std::to_string(index); }

  const npukit_driver& driver;
  const int index;         // As users count.
  const uint32_t ordinal;  // As the driver counts.
  const bool launch_blocking;
  const npukit_device_info info;
  CachingAllocator allocator{*this};
  Launcher launcher{*this};

 private:
  static constexpr int kPoolSize = 32;

  Stream& MakeStream(int id);

  std::mutex mutex_;
  std::array<std::atomic<Stream*>, 1 + 2 * kPoolSize> streams_{};
  std::atomic<uint32_t> handed_out_[2] = {};
};

}  // namespace npukit::runtime

#pragma once

#include <array>
#include <bitset>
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
  // A stream that nobody else is given until it is released, for work that must not queue behind a stranger's.
  Stream& AcquireStream();
  void ReleaseStream(Stream& stream);

  // Waits for every stream, and raises a fault.
  void Synchronize();
  // Throws the first error of queued work since the last call, with the name of its op.
  void RaiseFault();
  // An error of host work that a stream waited for, to be raised likewise. Empty text withdraws it.
  void PostFailure(std::string text);
  // Likewise for a fault that the host met on the device's behalf.
  void PostFault(const npukit_fault& fault);
  // The streams that a program can name, of those that have been made.
  std::vector<Stream*> PublicStreams() const;

  std::string label() const { return "npu:" + std::to_string(index); }

  const npukit_driver& driver;
  const int index;         // As users count.
  const uint32_t ordinal;  // As the driver counts.
  const bool launch_blocking;
  const npukit_device_info info;
  const npukit_timed_waits* const timed_waits;  // Null if the driver has none.
  CachingAllocator allocator{*this};
  Launcher launcher{*this};

 private:
  static constexpr int kPoolSize = 32, kFirstPrivateStream = 1 + 2 * kPoolSize, kMostPrivateStreams = 1024;

  Stream& MakeStream(int id);

  std::mutex mutex_;
  std::array<std::atomic<Stream*>, kFirstPrivateStream + kMostPrivateStreams> streams_{};
  std::bitset<kMostPrivateStreams> acquired_;
  std::string failure_;
  npukit_fault posted_{};
  std::atomic<bool> has_failure_{false};
  std::atomic<uint32_t> handed_out_[2] = {};
};

}  // namespace npukit::runtime

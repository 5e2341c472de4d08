#pragma once

#include <array>
#include <bitset>
#include <mutex>
#include <vector>

#include "core/runtime/device/process.h"
#include "core/runtime/device/stream.h"

namespace npukit::runtime {

// One of the driver's devices: its streams, and the errors of their queued work.
class NPUKIT_API Device {
 public:
  Device(const npukit_driver& driver, int index, uint32_t ordinal, bool launch_blocking);

  // Stream 0 is the default. As on CUDA, the others come from two pools, one for each priority, and never go away.
  Stream& stream(int id) {
    if (id >= 0 && id < std::ssize(streams_)) {
      if (Stream* existing = streams_[id].load(std::memory_order_acquire)) {
        return *existing;
      }
    }
    return MakeStream(id);
  }
  Stream& current_stream() { return stream(CurrentStreamId(index)); }
  Stream& NextPooledStream(bool urgent);
  // A stream that nobody else is given until it is released, for work that must not queue behind a stranger's.
  Stream& AcquireStream();
  void ReleaseStream(Stream& stream);
  // The streams that a program can name, of those that have been made.
  std::vector<Stream*> PublicStreams() const;

  // Waits for every stream, and raises a fault.
  void Synchronize();
  // Throws the first error of queued work since the last call, with the name of its op.
  void RaiseFault();
  // An error of host work that a stream waited for, to be raised likewise. Empty text withdraws it.
  void PostFailure(std::string text);
  // Likewise for a fault that the host met on the device's behalf.
  void PostFault(const npukit_fault& fault);

  std::string label() const { return "npu:" + std::to_string(index); }

  const npukit_driver& driver;
  const int index;         // As users count.
  const uint32_t ordinal;  // As the driver counts.
  const bool launch_blocking;
  const npukit_device_info info;
  // Each is null if the driver lacks the extension.
  const npukit_timed_waits* const timed_waits;
  const npukit_free_memory* const free_memory;
  const npukit_fills* const fills;
  const npukit_event_flags* const event_flags;
  const npukit_bindings* const bindings;
  const npukit_graphs* const graphs;
  const npukit_native_handles* const native_handles;

 private:
  static constexpr int kPoolSize = 32;
  static constexpr int kFirstPrivateStream = 1 + 2 * kPoolSize;
  static constexpr int kMostPrivateStreams = 1024;

  Stream& MakeStream(int id);
  // Throws a posted failure, or gives a posted fault.
  npukit_fault TakePosted();

  std::mutex mutex_;
  std::array<std::atomic<Stream*>, kFirstPrivateStream + kMostPrivateStreams> streams_{};
  std::bitset<kMostPrivateStreams> acquired_;
  std::atomic<uint32_t> handed_out_[2] = {};  // From the normal pool, and from the urgent one.
  std::string posted_failure_;
  npukit_fault posted_fault_{};
  std::atomic<bool> has_posted_{false};
};

}  // namespace npukit::runtime

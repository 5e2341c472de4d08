// When each command ran, from events that are recorded before and after it.
#pragma once

#include <deque>
#include <functional>
#include <map>
#include <mutex>

#include "core/runtime/device/stream.h"

namespace npukit::runtime {

struct TimedCommand {
  enum Kind { kLaunch, kCopy, kCollective, kFallback };

  Kind kind;
  const Name* kernel;
  const Stream* stream;
  uint64_t bytes;  // Of a copy.
  int thread;
  uint64_t label;  // What the timeline's `label` gave.

  // In nanoseconds on the system's clock: the call on the host, and then the work on the device.
  int64_t called;
  int64_t returned = 0;
  int64_t start = 0;
  int64_t end = 0;
};

class NPUKIT_API Timeline final : public StreamObserver {
 public:
  // `take` gets each command once it is over, one at a time. `label` is called in the thread that submits it.
  explicit Timeline(std::function<void(const TimedCommand&)> take, uint64_t (*label)() = nullptr)
      : take_(std::move(take)), label_(label) {}

  // Waits for the work so far.
  void Flush();

  void Submitting(Stream& stream, const Command& command) override;
  void Submitted(Stream& stream, const Command& command, bool accepted) noexcept override;

 private:
  struct Pending {
    TimedCommand timed;
    std::shared_ptr<Event> start;
    std::shared_ptr<Event> end;
  };

  void Collect();
  int64_t ClockOffset(Device& device);

  const std::function<void(const TimedCommand&)> take_;
  uint64_t (*const label_)();
  std::mutex mutex_;
  std::map<const Command*, Pending> submitting_;
  std::deque<Pending> queued_;
  std::map<const Device*, int64_t> offsets_;
};

}  // namespace npukit::runtime

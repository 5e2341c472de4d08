// When each piece of work ran, from events that are recorded before and after it.
#pragma once

#include <deque>
#include <functional>
#include <map>
#include <mutex>

#include "core/runtime/stream.h"

namespace npukit::runtime {

// Times are nanoseconds on the system's clock.
struct Span {
  Work::Kind kind;
  const Name *op, *kernel;
  const Stream* stream;
  uint64_t bytes;  // Of a copy.
  int thread;
  uint64_t label;  // What `Timeline::label` gave.
  int64_t called, returned, start = 0, end = 0;
};

class NPUKIT_API Timeline final : public Observer {
 public:
  // `take` gets each span once it is over, one at a time.
  explicit Timeline(std::function<void(const Span&)> take, uint64_t (*label)() = nullptr)
      : take_(std::move(take)), label_(label) {}

  // Waits for the work so far.
  void Flush();

  void Submitting(const Work& work) override;
  void Submitted(const Work& work, bool accepted) noexcept override;

 private:
  struct Pending {
    Span span;
    std::shared_ptr<Event> start, end;
  };

  void Collect();
  int64_t ClockOffset(Device& device);

  const std::function<void(const Span&)> take_;
  uint64_t (*const label_)();
  std::mutex mutex_;
  std::map<const Work*, Pending> open_;
  std::deque<Pending> closed_;
  std::map<const Device*, int64_t> offsets_;
};

}  // namespace npukit::runtime

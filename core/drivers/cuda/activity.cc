#include "core/drivers/cuda/activity.h"

#include <algorithm>

namespace npukit::cuda {

void Activity::Add(Stream& stream) {
  const std::lock_guard lock(streams_mutex_);
  streams_.insert(&stream);
}

void Activity::Remove(Stream& stream) {
  const std::lock_guard lock(streams_mutex_);
  streams_.erase(&stream);
}

npukit_fault Activity::TakeFault() {
  return faults.Take([this] {
    const std::shared_lock lock(streams_mutex_);
    return std::ranges::all_of(streams_, &Stream::IsIdle);
  });
}

void Activity::Retire(std::shared_ptr<const void> object) noexcept {
  // It fails only if the device is lost, and then nothing runs.
  kit::Catching([&] {
    Retired retired{.object = std::move(object), .ends = {}};
    const std::shared_lock streams_lock(streams_mutex_);
    for (Stream* stream : streams_) {
      if (!stream->IsIdle()) {
        retired.ends.push_back(stream->Mark(/*is_timed=*/false));
      }
    }
    const std::lock_guard lock(retired_mutex_);
    retired_.push_back(std::move(retired));
  });
  Sweep();
}

void Activity::Sweep() noexcept {
  const ContextScope scope(device, std::nothrow);
  std::list<Retired> finished;
  kit::Catching([&] {
    const std::lock_guard lock(retired_mutex_);
    while (!retired_.empty() && std::ranges::all_of(retired_.front().ends, &Moment::HasHappened)) {
      finished.splice(finished.end(), retired_, retired_.begin());
    }
  });
}

void Activity::Close() noexcept {
  const std::shared_lock lock(streams_mutex_);
  for (Stream* stream : streams_) {
    stream->Close();
  }
}

}  // namespace npukit::cuda

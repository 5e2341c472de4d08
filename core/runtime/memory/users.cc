#include "core/runtime/memory/users.h"

#include <algorithm>

namespace npukit::runtime {

void Users::Add(Stream& stream) {
  if (std::ranges::count(streams_, &stream) == 0) {
    streams_.push_back(&stream);
  }
}

bool Users::Close() {
  for (const Stream* stream : streams_) {
    const auto event = std::make_shared<Event>(stream->device);
    event->Mark(*stream);
    events_.push_back(event);
  }
  return !events_.empty();
}

bool Users::Finished() {
  if (!std::ranges::all_of(events_, &Event::Query)) {
    return false;
  }
  streams_.clear();
  events_.clear();
  return true;
}

}  // namespace npukit::runtime

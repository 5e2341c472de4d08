#include "core/runtime/device/random_state.h"

#include <utility>

namespace npukit::runtime {

RandomState RandomState::Advanced(int64_t offsets) const {
  // A user may set any offset, and it wraps.
  return {seed, int64_t(uint64_t(offset) + uint64_t(offsets)), source};
}

RandomState RandomState::Rebased() const {
  if (!source) {
    return *this;
  }
  return source->state().Advanced(offset);
}

RandomState RandomState::Resolved() const {
  RandomState state = *this;
  while (state.source) {
    state = state.Rebased();
  }
  return state;
}

RandomState RandomSource::state() const {
  const std::lock_guard lock(mutex_);
  return state_;
}

void RandomSource::set_state(RandomState state) {
  const std::lock_guard lock(mutex_);
  state_ = std::move(state);
}

}  // namespace npukit::runtime

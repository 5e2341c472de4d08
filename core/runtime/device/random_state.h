// Seeds and offsets that a graph's replays can change.
#pragma once

#include <cstdint>
#include <memory>
#include <mutex>

#include "core/runtime/device/export.h"

namespace npukit::runtime {

class RandomSource;

// A Philox seed and offset. During a capture they are not known yet: the state then names the source that each replay
// will set, and its offset counts from that source's.
struct NPUKIT_API RandomState {
  RandomState Advanced(int64_t offsets) const;
  // With its source's present state filled in. That may name a source too, after a replay inside another capture.
  RandomState Rebased() const;
  // Rebased until it names none.
  RandomState Resolved() const;

  int64_t seed = 0;
  int64_t offset = 0;
  std::shared_ptr<const RandomSource> source = nullptr;
};

// The state that a generator had at the start of a graph's latest replay.
class NPUKIT_API RandomSource {
 public:
  RandomState state() const;
  void set_state(RandomState state);

 private:
  mutable std::mutex mutex_;
  RandomState state_;
};

// Marks a scalar of a launch as a seed or an offset. A replay changes these scalars, and no others.
struct RandomTag {
  enum Part { kSeed, kOffset };

  int64_t Number() const {
    const RandomState resolved = state.Resolved();
    return part == kSeed ? resolved.seed : resolved.offset;
  }

  size_t scalar;  // Its position.
  Part part;
  RandomState state;
};

}  // namespace npukit::runtime

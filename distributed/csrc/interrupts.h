// Ctrl-C, for loops that are not the runtime's.
#pragma once

#include <chrono>

#include "core/runtime/device/waiting.h"

namespace npukit::distributed {

using Clock = std::chrono::steady_clock;

// How long a wait may go without looking for Ctrl-C and for ranks that have failed.
inline constexpr std::chrono::milliseconds kCheckInterval{50};

// Spaces out checks that cost too much for every turn of a loop. A short loop makes none.
class Pacer {
 public:
  bool IsDue() {
    const Clock::time_point now = Clock::now();
    if (now < next_) {
      return false;
    }
    next_ = now + kCheckInterval;
    return true;
  }

 private:
  Clock::time_point next_ = Clock::now() + kCheckInterval;
};

}  // namespace npukit::distributed

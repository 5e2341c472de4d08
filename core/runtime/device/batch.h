// Submissions that belong together, so that Ctrl-C must not come between them.
#pragma once

#include <functional>
#include <vector>

#include "core/runtime/device/export.h"

namespace npukit::runtime {

class Stream;

// Runs `submit`, which may hold a lock. A full backlog, NPUKIT_LAUNCH_BLOCKING and interrupts wait until it is over.
NPUKIT_API void SubmitTogether(const std::function<void()>& submit);

// What a thread puts off while it is inside SubmitTogether.
class Batch {
 public:
  // Null outside.
  static Batch* Current();

  // Leaves the call of Stream::HoldBack for the end.
  void Postpone(Stream& stream, bool until_idle);

 private:
  friend void SubmitTogether(const std::function<void()>& submit);

  struct Postponed {
    Stream* stream;
    bool until_idle;
  };

  std::vector<Postponed> postponed_;
};

}  // namespace npukit::runtime

// Waits that Ctrl-C can end. They may take the interpreter's lock, so their callers hold no lock that a thread may want
// while it has that one.
#pragma once

#include <chrono>
#include <cstdint>
#include <functional>

#include "core/runtime/device/export.h"

namespace npukit::runtime {

// What an interrupted wait throws. It is a std::exception too, so catch it first, and throw it on untouched.
struct NPUKIT_API Interrupted {
  // Makes it the current error of the language.
  virtual void Restore() = 0;

 protected:
  ~Interrupted() = default;
};

// Calls `is_over`, which may block for about `patience`, until it gives true. Checks for an interrupt in between.
NPUKIT_API void WaitInterruptibly(const std::function<bool(std::chrono::nanoseconds patience)>& is_over);

// The check alone. It never throws inside SubmitTogether.
NPUKIT_API void CheckInterrupt();
// How many of those checks have thrown.
NPUKIT_API uint64_t InterruptCount();

}  // namespace npukit::runtime

#include "core/runtime/waiting.h"

#include "core/runtime/exit.h"
#include "core/runtime/language.h"
#include "core/runtime/stream.h"

namespace npukit::runtime {
namespace {

constexpr std::chrono::milliseconds kTimeBetweenChecks{50};

thread_local bool is_submitting_whole = false;

}  // namespace

void WaitInterruptibly(const std::function<bool(std::chrono::nanoseconds)>& is_over) {
  run_blocking([&] {
    while (!is_over(kTimeBetweenChecks)) CheckInterrupt();
  });
}

void CheckInterrupt() {
  ParkIfExiting();
  if (!is_submitting_whole) check_interrupt();
}

void SubmitWhole(Stream& stream, const std::function<void()>& submit) {
  if (is_submitting_whole || stream.capture) return submit();
  is_submitting_whole = true;
  try {
    submit();
  } catch (...) {
    is_submitting_whole = false;
    throw;
  }
  is_submitting_whole = false;
  stream.Submitted();
}

bool IsSubmittingWhole() { return is_submitting_whole; }

}  // namespace npukit::runtime

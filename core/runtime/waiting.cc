#include "core/runtime/waiting.h"

#include "core/runtime/exit.h"
#include "core/runtime/language.h"
#include "core/runtime/stream.h"

namespace npukit::runtime {
namespace {

constexpr std::chrono::milliseconds kTimeBetweenChecks{50};

std::atomic<uint64_t> interrupt_count{0};
thread_local bool is_submitting_whole = false;

}  // namespace

void WaitInterruptibly(const std::function<bool(std::chrono::nanoseconds)>& is_over) {
  run_blocking([&] {
    while (!is_over(kTimeBetweenChecks)) CheckInterrupt();
  });
}

void CheckInterrupt() {
  ParkIfExiting();
  if (is_submitting_whole) return;
  try {
    check_interrupt();
  } catch (const Interrupted&) {
    ++interrupt_count;
    throw;
  }
}

uint64_t InterruptCount() { return interrupt_count; }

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

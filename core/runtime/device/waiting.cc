#include "core/runtime/device/waiting.h"

#include <atomic>

#include "core/runtime/device/batch.h"
#include "core/runtime/device/language.h"
#include "core/runtime/device/process.h"

namespace npukit::runtime {
namespace {

constexpr std::chrono::milliseconds kTimeBetweenChecks{50};

std::atomic<uint64_t> interrupt_count{0};

}  // namespace

void WaitInterruptibly(const std::function<bool(std::chrono::nanoseconds)>& is_over) {
  run_blocking([&] {
    while (!is_over(kTimeBetweenChecks)) {
      CheckInterrupt();
    }
  });
}

void CheckInterrupt() {
  ParkIfExiting();
  if (Batch::Current()) {
    return;
  }
  try {
    check_interrupt();
  } catch (const Interrupted&) {
    ++interrupt_count;
    throw;
  }
}

uint64_t InterruptCount() { return interrupt_count; }

}  // namespace npukit::runtime

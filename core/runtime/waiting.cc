#include "core/runtime/waiting.h"

#include "core/runtime/exit.h"
#include "core/runtime/language.h"

namespace npukit::runtime {
namespace {

constexpr std::chrono::milliseconds kTimeBetweenChecks{50};

}  // namespace

void WaitInterruptibly(const std::function<bool(std::chrono::nanoseconds)>& is_over) {
  run_blocking([&] {
    while (!is_over(kTimeBetweenChecks)) CheckInterrupt();
  });
}

void CheckInterrupt() {
  ParkIfExiting();
  check_interrupt();
}

}  // namespace npukit::runtime

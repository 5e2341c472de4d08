#include "distributed/csrc/interrupts.h"

#include <atomic>

#include "core/runtime/language.h"

namespace npukit::distributed {
namespace {

std::atomic<uint64_t> count{0};
void (*uncounted_check)();

void CountedCheck() {
  try {
    uncounted_check();
  } catch (const runtime::Interrupted&) {
    ++count;
    throw;
  }
}

}  // namespace

uint64_t InterruptCount() {
  [[maybe_unused]] static const bool is_counting = [] {
    uncounted_check = runtime::check_interrupt;
    runtime::check_interrupt = CountedCheck;
    return true;
  }();
  return count;
}

}  // namespace npukit::distributed

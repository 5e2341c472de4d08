// The runtime's exceptions, and how a driver's status becomes one.
#pragma once

#include <atomic>
#include <stdexcept>
#include <string>

#include "core/abi/driver.h"
#include "core/runtime/device/export.h"

namespace npukit::runtime {

struct NPUKIT_API Error : std::runtime_error {
  enum Kind { kRuntime, kValue, kIndex, kOutOfMemory, kNoDriver, kNotImplemented };

  Error(Kind kind, const std::string& message) : runtime_error(message), kind(kind) {}

  Kind kind;
};

// The device cannot do this, and nothing was queued. The text completes "... runs on the CPU, because".
struct NPUKIT_API Declined : std::runtime_error {
  using runtime_error::runtime_error;
};

// Whether any call has found its device lost.
NPUKIT_API extern std::atomic<bool> has_lost_a_device;

[[noreturn]] NPUKIT_API void ThrowStatus(npukit_status status, const char* action);

// `action` completes "The driver failed to".
inline void Check(npukit_status status, const char* action) {
  if (status.code != NPUKIT_OK) {
    ThrowStatus(status, action);
  }
}

// Such as "1.50 GiB".
NPUKIT_API std::string FormatSize(uint64_t bytes);

}  // namespace npukit::runtime

// Taking over what the driver makes of a program, a layout or a named kernel.
#pragma once

#include <memory>
#include <string>

#include "core/runtime/device/error.h"
#include "core/runtime/device/process.h"

namespace npukit::runtime {

// Empty unless the status declines. Throws for a failure.
inline std::string RefusalIn(npukit_status status, const char* action) {
  try {
    Check(status, action);
  } catch (const Declined& declined) {
    return declined.what();
  }
  return {};
}

template <class Handle>
std::shared_ptr<Handle> Own(Handle* handle, void (*destroy)(Handle*)) {
  const auto release = [destroy](Handle* unused) {
    // A thread may still hold it when the driver has closed.
    if (IsRunning()) {
      destroy(unused);
    }
  };
  return {handle, release};
}

}  // namespace npukit::runtime

// Loads a driver's shared library, and checks its table.
#pragma once

#include "core/runtime/device/error.h"

namespace npukit::runtime {

// The table of the driver at `path`, at this runtime's size. Throws Error::kNoDriver unless it is sound.
NPUKIT_API npukit_driver LoadDriver(const std::string& path);

// Null if the driver lacks it.
template <class Table>
const Table* FindExtension(const npukit_driver& driver, const char* name) {
  if (!driver.get_extension) {
    return nullptr;
  }
  return static_cast<const Table*>(driver.get_extension(name));
}

inline int TierOf(const npukit_driver& driver) {
  if (driver.prepare_kernel) {
    return 2;
  }
  return driver.load_program ? 1 : 0;
}

}  // namespace npukit::runtime

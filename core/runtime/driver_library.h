#pragma once

#include "core/runtime/error.h"

namespace npukit::runtime {

// The table of the driver at `path`, at this runtime's size. Throws Error::kNoDriver unless it is sound.
NPUKIT_API npukit_driver LoadDriver(const std::string& path);

// Null if the driver lacks it.
template <class Table>
const Table* FindExtension(const npukit_driver& driver, const char* name) {
  return driver.get_extension ? static_cast<const Table*>(driver.get_extension(name)) : nullptr;
}

inline int TierOf(const npukit_driver& driver) { return driver.prepare_kernel ? 2 : driver.load_program ? 1 : 0; }

}  // namespace npukit::runtime

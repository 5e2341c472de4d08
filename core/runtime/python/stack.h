#pragma once

#include "core/runtime/device/language.h"

namespace npukit::runtime {

// Of this thread, which need not hold the GIL. Empty if Python has never run in it.
CallStack PythonStack();

}  // namespace npukit::runtime

// Writes a routine as one kernel.
#pragma once

#include <string>

#include "core/drivers/codegen/routine.h"
#include "core/drivers/codegen/target.h"
#include "core/drivers/codegen/variant.h"

namespace npukit::codegen {

struct Source {
  std::string name;  // Of the kernel.
  std::string text;
};

// The kernel takes its words or their table, the address of an npukit_fault, and then its buffers. Its name has the
// letters and digits of `label`, which may be any text.
Source WriteSource(const Routine& routine, const Variant& variant, const Target& target, std::string_view label);

}  // namespace npukit::codegen

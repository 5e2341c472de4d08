#pragma once

#include <cstddef>
#include <cstdint>

#include "core/drivers/codegen/dialect.h"

namespace npukit::codegen {

// What the generator knows of a device.
struct Target {
  const Dialect* dialect;
  int group_size;  // The threads of every group: a power of two, at most 256, and at least the reach of a shuffle.
  int64_t compute_units;
  int64_t most_groups;  // In one dispatch.
  size_t most_argument_bytes;
};

}  // namespace npukit::codegen

#pragma once

#include "core/vm/builder.h"
#include "core/vm/dead_code.h"

namespace npukit::vm {

// Writes `program` into an empty `out`, with each ARG_REDUCE and WELFORD as two phases of plain REDUCE. For a driver
// to which a second pass over a row costs less than a wider accumulator.
void ExpandCompoundReductions(const npukit_program& program, Builder& out);

}  // namespace npukit::vm

// The passes that a compiler's program goes through. Eager ops skip them: their formulas are written as they run.
#pragma once

#include "core/vm/builder.h"
#include "core/vm/slots.h"

namespace npukit::vm {

// Writes `program` into an empty `out`, without common subexpressions, dead code or unused slots, and contracted.
SlotOrigins Optimize(const npukit_program& program, Builder& out);

}  // namespace npukit::vm

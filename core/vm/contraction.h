// Floating-point contraction: a * b + c becomes one FMA.
#pragma once

#include "core/vm/builder.h"

namespace npukit::vm {

// Writes `program` into an empty `out`. Each sum of floats absorbs a product of its own scope that no other live
// instruction uses. That product is left behind as dead code.
void ContractMultiplyAdds(const npukit_program& program, Builder& out);

}  // namespace npukit::vm

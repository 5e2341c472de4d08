// What each arithmetic instruction gives for single numbers.
#pragma once

#include "core/vm/program.h"

namespace npukit::vm {

// Any opcode that IsArithmetic. `type` is that of the arguments, a SELECT's condition aside. An integer
// division by zero gives 0; reporting it is up to the caller.
Scalar Evaluate(Opcode op, DType type, Scalar a, Scalar b = {}, Scalar c = {});

uint32_t Philox(uint64_t seed, uint64_t offset, uint64_t index);

}  // namespace npukit::vm

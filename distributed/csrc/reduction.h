// Combines the ranks' terms, in the order of the ranks, so that the bits depend on nothing else.
#pragma once

#include <c10/core/ScalarType.h>

#include <span>

namespace npukit::distributed {

// In the order of c10d::ReduceOp.
enum class Combine { kSum, kAverage, kProduct, kLeast, kGreatest, kAnd, kOr, kXor };
inline constexpr const char* kCombineNames[] = {"SUM", "AVG", "PRODUCT", "MIN", "MAX", "BAND", "BOR", "BXOR"};

// `out` may be one of the terms. Narrow floats are combined in float32, and rounded once.
using Reducer = void (*)(std::byte* out, std::span<const std::byte* const> terms, size_t bytes);

// Null if that makes no sense for the dtype.
Reducer FindReducer(Combine combine, c10::ScalarType type);

}  // namespace npukit::distributed

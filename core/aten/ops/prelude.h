// The types in the signatures of ops.
#pragma once

#include <ATen/core/Generator.h>
#include <ATen/core/IListRef.h>
#include <ATen/core/List.h>

#include "core/aten/launch/kernel.h"

namespace at {
struct TensorIteratorBase;
}

namespace npukit::aten {

using OptionalTensor = std::optional<Tensor>;
using OptionalGenerator = std::optional<at::Generator>;

inline bool IsGiven(const OptionalTensor& tensor) { return tensor && tensor->defined(); }

}  // namespace npukit::aten

#pragma once

#include <torch/csrc/utils/pybind.h>

namespace npukit::aten {

// Adds `Program` and `allocate`.
void BindCompiled(pybind11::module_& m);

}  // namespace npukit::aten

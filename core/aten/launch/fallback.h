// The counted fallback: the only way from a device op to PyTorch's CPU kernels.
#pragma once

#include <ATen/core/ivalue.h>

#include "core/aten/device/bridge.h"

namespace npukit::aten {

using Stack = std::vector<c10::IValue>;

// Runs an op, such as "aten::add" "Tensor", on the CPU. `reason` completes "... runs on the CPU, because".
Stack RunOnCpu(const char* op, const char* overload, const std::string& reason, Stack arguments);

}  // namespace npukit::aten

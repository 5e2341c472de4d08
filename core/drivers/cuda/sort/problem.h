#pragma once

#include "core/drivers/cuda/memory.h"
#include "core/drivers/cuda/sort/device/arguments.h"
#include "core/drivers/kit/kernel_parser.h"

namespace npukit::cuda::sort {

// A request for "sort" that has been checked, in the terms of the kernels.
struct Problem : kit::Parsed<kernels::Sort> {
  explicit Problem(const npukit_kernel& kernel);

  // Where an operand lies in a launch.
  Rows RowsOf(kernels::Sort::OperandIndex operand, const Device& device, const npukit_kernel_launch& launch) const;

  int64_t rows;
  int64_t length;
  int64_t kept;
  int element_size;
  Order order;
};

inline int64_t CeilDiv(int64_t dividend, int64_t divisor) { return (dividend + divisor - 1) / divisor; }

}  // namespace npukit::cuda::sort

#include "core/drivers/cuda/sort/problem.h"

#include <algorithm>
#include <limits>

namespace npukit::cuda::sort {
namespace {

using enum kernels::Sort::OperandIndex;

// Every grid then has fewer than 2^31 blocks.
constexpr int64_t kMostElements = int64_t{1} << 37;

Order OrderOf(vm::DType dtype, bool descending) {
  Order order = {.infinity = 0, .flip = 0, .is_bool = dtype == NPUKIT_BOOL};
  if (vm::IsFloat(dtype)) {
    const vm::Scalar infinity = vm::FloatScalar(vm::ValueType(dtype), std::numeric_limits<double>::infinity());
    vm::WriteElement(dtype, infinity, &order.infinity);
  } else if (dtype != NPUKIT_BOOL && dtype != NPUKIT_UINT8) {
    order.flip = uint64_t{1} << (8 * vm::SizeOf(dtype) - 1);
  }
  if (descending) {
    order.flip = ~order.flip;
  }
  return order;
}

}  // namespace

Problem::Problem(const npukit_kernel& kernel)
    : Parsed(kernel),
      rows(SizesOf(kInput, 2)[0]),
      length(SizesOf(kInput, 2)[1]),
      kept(SizesOf(kValues, 2)[1]),
      element_size(vm::SizeOf(operands[kInput].dtype)),
      order(OrderOf(operands[kInput].dtype, attributes.descending)) {
  ExpectSizes(kValues, {rows, std::min(kept, length)});
  ExpectSizes(kIndices, {rows, kept});
  DeclineUnless(operands[kValues].dtype == operands[kInput].dtype && operands[kIndices].dtype == NPUKIT_INT64,
                "the outputs have other dtypes");
  DeclineUnless(length <= INT32_MAX, "a row has 2^31 elements or more");
  DeclineUnless(rows <= kMostElements / length, "the input has more than 2^37 elements");
}

Rows Problem::RowsOf(kernels::Sort::OperandIndex operand, const Device& device,
                     const npukit_kernel_launch& launch) const {
  const kit::Sizes& strides = operands[operand].strides;
  return {.first = PointerOf(device, launch.buffers[operand]), .row_stride = strides[0], .stride = strides[1]};
}

}  // namespace npukit::cuda::sort

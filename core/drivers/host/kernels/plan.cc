#include "core/drivers/host/kernels/plan.h"

namespace npukit::host {

Matrix MatrixOf(const Operand& operand, const npukit_buffer& buffer, std::initializer_list<int64_t> indices) {
  int64_t offset = 0;
  size_t d = 0;
  for (const int64_t index : indices) {
    offset += index * operand.strides[d++];
  }
  const bool is_row = d + 1 == operand.sizes.size();
  return {.data = AddressOf(buffer) + offset * vm::SizeOf(operand.dtype),
          .dtype = operand.dtype,
          .rows = is_row ? 1 : operand.sizes[d],
          .columns = operand.sizes.back(),
          .row_stride = operand.strides[d],
          .column_stride = operand.strides.back()};
}

std::unique_ptr<Plan> PlanKernel(const npukit_kernel& kernel, Pool& pool) {
#define NPUKIT_TRY(Kernel)                                       \
  if (kernels::Kernel::kSchema.Matches(kernel)) {                \
    return MakePlan(kit::Parsed<kernels::Kernel>(kernel), pool); \
  }
  NPUKIT_NAMED_KERNELS(NPUKIT_TRY)
#undef NPUKIT_TRY
  throw kit::Failure(NPUKIT_DECLINED, "unknown kernel or version");
}

}  // namespace npukit::host

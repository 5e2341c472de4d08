#include "core/aten/launch/named_kernel.h"

#include "core/runtime/launch/launch.h"
#include "core/vm/fixed_vector.h"

namespace npukit::aten {

KernelOperand::KernelOperand(const Tensor& whole) {
  if (whole.defined()) {
    tensor = &whole;
    sizes = whole.sizes();
    strides = whole.strides();
  }
}

bool TryLaunch(const kernels::Request& request, std::span<const KernelOperand* const> given,
               std::span<const runtime::RandomTag> random_tags) {
  runtime::Device& device = DeviceOf(given[0]->tensor->get_device());
  vm::FixedVector<npukit_operand, kernels::kMostOperands> operands;
  vm::FixedVector<npukit_buffer, kernels::kMostOperands> buffers;
  for (size_t i = 0; i < given.size(); ++i) {
    const auto& [tensor, sizes, strides] = *given[i];
    if (!tensor) {
      operands.push_back(kernels::kAbsentOperand);
      buffers.push_back({});
      continue;
    }
    if (tensor->numel() == 0) {
      return false;
    }
    const uint32_t access = i < request.schema.output_count ? NPUKIT_WRITE : NPUKIT_READ;
    operands.push_back({DTypeOf(tensor->scalar_type()), int32_t(sizes.size()), sizes.data(), strides.data()});
    buffers.push_back(BufferOf(*tensor, device, access));
  }
  const auto plan = runtime::PrepareKernel(device, request.With({operands.data(), operands.size()}));
  if (!plan) {
    return false;
  }
  if (plan->traits.nondeterministic) {
    ReportNondeterministic();
  }
  runtime::LaunchKernel(device.current_stream(), OpScope::op(), *plan, {buffers.data(), buffers.size()},
                        request.scalars(), random_tags);
  return true;
}

}  // namespace npukit::aten

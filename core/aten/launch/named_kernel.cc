#include "core/aten/launch/named_kernel.h"

#include <ATen/Context.h>

#include "core/runtime/launch/launch.h"
#include "core/vm/fixed_vector.h"

namespace npukit::aten {
namespace {

using KernelBuffers = vm::FixedVector<npukit_buffer, kernels::kMostOperands>;

// Torch has no settings for another device, so those of torch.cuda hold.
uint32_t MathModeOf(const kernels::Schema& schema, const npukit_operand& first_input) {
  if (first_input.dtype != NPUKIT_FLOAT32) {
    return 0;
  }
  const bool is_convolution = std::string_view(schema.name).starts_with("convolution");
  const at::Float32Op op = is_convolution ? at::Float32Op::CONV : at::Float32Op::MATMUL;
  const bool allows = at::globalContext().float32Precision(at::Float32Backend::CUDA, op) == at::Float32Precision::TF32;
  return allows ? NPUKIT_ALLOW_TF32 : 0;
}

// Null if the device lacks the kernel, or has only one that torch.use_deterministic_algorithms forbids.
std::shared_ptr<const runtime::Plan> FindPlan(runtime::Device& device, const kernels::Request& request,
                                              std::span<const KernelOperand* const> given, KernelBuffers& buffers) {
  vm::FixedVector<npukit_operand, kernels::kMostOperands> operands;
  vm::FixedVector<uint32_t, kernels::kMostOperands> alignments;
  for (size_t i = 0; i < given.size(); ++i) {
    const auto& [tensor, sizes, strides] = *given[i];
    if (!tensor) {
      operands.push_back(kernels::kAbsentOperand);
      buffers.push_back({});
    } else if (tensor->numel() == 0) {
      return nullptr;
    } else {
      const uint32_t access = i < request.schema.output_count ? NPUKIT_WRITE : NPUKIT_READ;
      operands.push_back({DTypeOf(tensor->scalar_type()), int32_t(sizes.size()), sizes.data(), strides.data()});
      buffers.push_back(BufferOf(*tensor, device, access));
    }
    alignments.push_back(kernels::AlignmentOf(buffers[i]));
  }
  const npukit_kernel kernel =
      request.With({operands.data(), operands.size()}, device.info.wants_alignments ? alignments.data() : nullptr,
                   MathModeOf(request.schema, operands[request.schema.output_count]));
  auto plan = runtime::PrepareKernel(device, kernel);
  if (plan && plan->traits.nondeterministic) {
    const at::Context& context = at::globalContext();
    if (context.deterministicAlgorithms() && !context.deterministicAlgorithmsWarnOnly()) {
      return nullptr;
    }
  }
  return plan;
}

}  // namespace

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
  KernelBuffers buffers;
  const auto plan = FindPlan(device, request, given, buffers);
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

bool HasPlan(const kernels::Request& request, std::span<const KernelOperand* const> given) {
  KernelBuffers buffers;
  return FindPlan(DeviceOf(given[0]->tensor->get_device()), request, given, buffers) != nullptr;
}

}  // namespace npukit::aten

// The named kernels that this driver has.
#include <initializer_list>

#include "core/abi/named_kernels.h"
#include "core/drivers/cuda/dnn/attention.h"
#include "core/drivers/cuda/dnn/convolution.h"
#include "core/drivers/cuda/matmul/matmul.h"
#include "core/drivers/cuda/plan.h"
#include "core/drivers/cuda/sort/sort.h"

namespace npukit::cuda {
namespace {

struct NamedKernel {
  const kernels::Schema* schema;
  std::unique_ptr<Plan> (*plan)(const Device& device, const npukit_kernel& kernel);
};

const std::initializer_list<NamedKernel> kNamedKernels = {
    {&kernels::Matmul::kSchema, PlanMatmul},
    {&kernels::Convolution::kSchema, PlanConvolution},
    {&kernels::ConvolutionWithEpilogue::kSchema, PlanConvolutionWithEpilogue},
    {&kernels::ConvolutionBackwardInput::kSchema, PlanConvolutionBackwardInput},
    {&kernels::ConvolutionBackwardWeight::kSchema, PlanConvolutionBackwardWeight},
    {&kernels::Attention::kSchema, PlanAttention},
    {&kernels::AttentionBackward::kSchema, PlanAttentionBackward},
    {&kernels::AttentionV2::kSchema, PlanAttentionV2},
    {&kernels::AttentionBackwardV2::kSchema, PlanAttentionBackwardV2},
    {&kernels::Sort::kSchema, PlanSort},
};

}  // namespace

std::unique_ptr<Plan> PlanKernel(const Device& device, const npukit_kernel& kernel) {
  for (const NamedKernel& named : kNamedKernels) {
    if (named.schema->Matches(kernel)) {
      return named.plan(device, kernel);
    }
  }
  throw Failure(NPUKIT_DECLINED, "unknown kernel");
}

}  // namespace npukit::cuda

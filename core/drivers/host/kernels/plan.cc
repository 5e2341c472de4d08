#include "core/drivers/host/kernels/plan.h"

#include <algorithm>
#include <string>

namespace npukit::host {
namespace {

std::string Describe(const Sizes& sizes) {
  std::string text;
  for (const int64_t size : sizes) text += (text.empty() ? "" : ", ") + std::to_string(size);
  return "[" + text + "]";
}

}  // namespace

Matrix Operand::Slice(const npukit_buffer& buffer, std::initializer_list<int64_t> indices) const {
  int64_t offset = 0;
  size_t d = 0;
  for (const int64_t index : indices) offset += index * strides[d++];
  const bool line = d + 1 == sizes.size();
  return {AddressOf(buffer) + offset * vm::SizeOf(dtype),
          dtype,
          line ? 1 : sizes[d],
          sizes.back(),
          strides[d],
          strides.back()};
}

uint64_t Operand::Extent() const {
  uint64_t last = 0;
  for (size_t d = 0; d < sizes.size(); ++d) last += (sizes[d] - 1) * strides[d];
  return present ? (last + 1) * vm::SizeOf(dtype) : 0;
}

std::vector<vm::Scalar> Attributes::Take(std::string_view name, size_t count, vm::Scalar otherwise) {
  const auto found = std::ranges::find(unread_, name, &npukit_attribute::name);
  if (found == unread_.end()) return std::vector(count, otherwise);
  if (found->count != count) {
    throw Failure(NPUKIT_INVALID,
                  std::string(name) + " has " + std::to_string(found->count) + " values, not " + std::to_string(count));
  }
  std::vector<vm::Scalar> values(found->values, found->values + count);
  unread_.erase(found);
  return values;
}

Sizes Attributes::Integers(std::string_view name, size_t count, int64_t otherwise) {
  Sizes values;
  for (const vm::Scalar value : Take(name, count, {.i = otherwise})) values.push_back(value.i);
  return values;
}

void Attributes::DeclineUnread() const {
  if (!unread_.empty()) throw Failure(NPUKIT_DECLINED, std::string("unknown attribute ") + unread_[0].name);
}

Plan::Plan(const npukit_kernel& kernel, size_t required, size_t optional) : operands(kernel.operand_count) {
  if (operands.size() != required + optional) {
    throw Failure(NPUKIT_INVALID, std::string(kernel.name) + " takes " + std::to_string(required + optional) +
                                      " operands, not " + std::to_string(operands.size()));
  }
  for (size_t i = 0; i < operands.size(); ++i) {
    const auto& [dtype, rank, sizes, strides] = kernel.operands[i];
    if (rank < 0 && i >= required) continue;
    DeclineUnless(dtype >= 0 && dtype < NPUKIT_DTYPE_COUNT, "unknown dtype");
    if (rank < 0 ||
        std::any_of(
            sizes, sizes + rank, [](int64_t size) { return size < 1; }) ||
        std::any_of(strides, strides + rank, [](int64_t stride) { return stride < 0; })) {
      throw Failure(NPUKIT_INVALID, "operand " + std::to_string(i) + " is absent or empty, or has a negative stride");
    }
    operands[i] = {true, DType(dtype), {sizes, sizes + rank}, {strides, strides + rank}};
  }
}

void Plan::Expect(size_t operand, const Sizes& sizes) const {
  if (!operands[operand].present || operands[operand].sizes == sizes) return;
  throw Failure(NPUKIT_INVALID, "operand " + std::to_string(operand) + " is " + Describe(operands[operand].sizes) +
                                    ", not " + Describe(sizes));
}

const Sizes& Plan::SizesOf(size_t operand, size_t rank) const {
  if (operands[operand].sizes.size() == rank) return operands[operand].sizes;
  throw Failure(NPUKIT_INVALID, "operand " + std::to_string(operand) + " is " + Describe(operands[operand].sizes) +
                                    ", but needs " + std::to_string(rank) + " dimensions");
}

std::unique_ptr<Plan> MakePlan(const npukit_kernel& kernel, Pool& pool) {
  constexpr std::pair<std::string_view, PlanMaker*> kKernels[] = {
      {"matmul", PlanMatmul},
      {"convolution", PlanConvolution},
      {"convolution_with_epilogue", PlanConvolutionWithEpilogue},
      {"convolution_backward_input", PlanConvolutionBackwardInput},
      {"convolution_backward_weight", PlanConvolutionBackwardWeight},
      {"attention", PlanAttention},
      {"attention_backward", PlanAttentionBackward},
      {"layer_norm", PlanLayerNorm},
      {"layer_norm.compatible", PlanLayerNorm},
      {"sort", PlanSort},
  };
  for (const auto& [name, make] : kKernels) {
    if (name != kernel.name || kernel.version != 1) continue;
    Attributes attributes(kernel);
    auto plan = make(kernel, attributes, pool);
    attributes.DeclineUnread();
    return plan;
  }
  throw Failure(NPUKIT_DECLINED, "unknown kernel or version");
}

}  // namespace npukit::host

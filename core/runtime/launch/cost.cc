#include "core/runtime/launch/cost.h"

#include <span>
#include <string_view>

namespace npukit::runtime {
namespace {

constexpr double kCostOfElement = 4;
constexpr double kCostOfMultiplyAdd = 0.25;
constexpr double kCostOfSortedElement = 500;
constexpr int kGemmsInAttention = 2;
constexpr int kGemmsInAttentionBackward = 5;

double ElementsOf(const npukit_operand& operand) {
  if (operand.rank < 0) {
    return 0;
  }
  double elements = 1;
  for (const int64_t size : std::span(operand.sizes, operand.rank)) {
    elements *= double(size);
  }
  return elements;
}

// Each element of the convolution's output meets one filter.
double ConvolutionMultiplyAdds(const npukit_operand& out, const npukit_operand& weight) {
  return ElementsOf(out) * ElementsOf(weight) / double(weight.sizes[0]);
}

double ScoreMultiplyAdds(const npukit_operand& query, const npukit_operand& key) {
  return ElementsOf(query) * double(key.sizes[2]);
}

// The operands are in the order of driver.h.
double MultiplyAddsOf(std::string_view name, const npukit_operand* operands) {
  if (name == "matmul") {
    return ElementsOf(operands[0]) * double(operands[1].sizes[2]);
  }
  if (name == "convolution_backward_input") {
    return ConvolutionMultiplyAdds(operands[1], operands[2]);
  }
  if (name == "convolution_backward_weight") {
    return ConvolutionMultiplyAdds(operands[1], operands[0]);
  }
  if (name.starts_with("convolution")) {
    return ConvolutionMultiplyAdds(operands[0], operands[2]);
  }
  if (name == "attention") {
    return ScoreMultiplyAdds(operands[2], operands[3]) * kGemmsInAttention;
  }
  if (name == "attention_backward") {
    return ScoreMultiplyAdds(operands[0], operands[1]) * kGemmsInAttentionBackward;
  }
  return 0;
}

}  // namespace

double CostOf(const npukit_kernel& kernel) {
  const std::string_view name = kernel.name;
  if (name == "sort") {
    return ElementsOf(kernel.operands[2]) * kCostOfSortedElement;
  }
  double elements = 0;
  for (const npukit_operand& operand : std::span(kernel.operands, kernel.operand_count)) {
    elements += ElementsOf(operand);
  }
  return elements * kCostOfElement + MultiplyAddsOf(name, kernel.operands) * kCostOfMultiplyAdd;
}

}  // namespace npukit::runtime

#include "core/runtime/cost.h"

#include <algorithm>
#include <span>
#include <string_view>

namespace npukit::runtime {
namespace {

constexpr double kCostOfElement = 4, kCostOfMultiplyAdd = 0.25, kCostOfSortedElement = 500;

double ElementsOf(const npukit_operand& operand) {
  if (operand.rank < 0) return 0;
  double elements = 1;
  for (const int64_t size : std::span(operand.sizes, operand.rank)) elements *= size;
  return elements;
}

// Each element of the convolution's output meets one filter.
double ConvolutionProducts(const npukit_operand& out, const npukit_operand& weight) {
  return ElementsOf(out) * ElementsOf(weight) / weight.sizes[0];
}

double AttentionProducts(const npukit_operand& query, const npukit_operand& key, int matmuls) {
  return ElementsOf(query) * key.sizes[2] * matmuls;
}

// The operands are in the order of driver.h.
double MultiplyAddsOf(std::string_view name, const npukit_operand* operands) {
  if (name == "matmul") return ElementsOf(operands[0]) * operands[1].sizes[2];
  if (name == "convolution_backward_input") return ConvolutionProducts(operands[1], operands[2]);
  if (name == "convolution_backward_weight") return ConvolutionProducts(operands[1], operands[0]);
  if (name.starts_with("convolution")) return ConvolutionProducts(operands[0], operands[2]);
  if (name == "attention") return AttentionProducts(operands[2], operands[3], 2);
  if (name == "attention_backward") return AttentionProducts(operands[0], operands[1], 5);
  return 0;
}

}  // namespace

double CostOf(const npukit_kernel& kernel) {
  const std::string_view name = kernel.name;
  if (name == "sort") return ElementsOf(kernel.operands[2]) * kCostOfSortedElement;
  double elements = 0;
  for (const npukit_operand& operand : std::span(kernel.operands, kernel.operand_count)) {
    elements += ElementsOf(operand);
  }
  return elements * kCostOfElement + MultiplyAddsOf(name, kernel.operands) * kCostOfMultiplyAdd;
}

}  // namespace npukit::runtime

#include "core/runtime/launch/cost.h"

#include "core/abi/named_kernels.h"

namespace npukit::runtime {
namespace {

constexpr double kCostOfElement = 4;
constexpr double kCostOfMultiplyAdd = 0.25;

}  // namespace

double CostOf(const npukit_kernel& kernel) {
  double cost = 0;
  for (const npukit_operand& operand : std::span(kernel.operands, kernel.operand_count)) {
    cost += kernels::Elements(operand) * kCostOfElement;
  }
  if (const kernels::Schema* schema = kernels::FindSchema(kernel)) {
    cost += schema->multiply_adds(kernel.operands) * kCostOfMultiplyAdd;
  }
  return cost;
}

}  // namespace npukit::runtime

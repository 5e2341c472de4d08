#include "core/drivers/cuda/sort/sort.h"

#include "core/drivers/cuda/sort/network.h"
#include "core/drivers/cuda/sort/radix.h"

namespace npukit::cuda {

std::unique_ptr<Plan> PlanSort(const Device& device, const npukit_kernel& kernel) {
  sort::Problem problem(kernel);
  if (sort::NetworkSort::Suits(problem)) {
    return std::make_unique<sort::NetworkSort>(device, std::move(problem));
  }
  return std::make_unique<sort::RadixSort>(device, std::move(problem));
}

}  // namespace npukit::cuda

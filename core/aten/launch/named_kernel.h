#pragma once

#include <span>

#include "core/abi/kernel_request.h"
#include "core/aten/launch/dtypes.h"
#include "core/aten/launch/op_scope.h"

namespace npukit::aten {

// Whether to prefer the ".compatible" variant of a kernel that has one.
inline std::atomic<bool> compatible_kernels{false};

// A tensor as an operand of other sizes, at less cost than a view. The tensor may be undefined.
struct Shaped {
  Shaped(const Tensor& tensor, at::DimVector sizes, at::DimVector strides)
      : tensor(tensor), sizes(std::move(sizes)), strides(std::move(strides)) {}

  const Tensor& tensor;
  at::DimVector sizes, strides;
};

// An operand of a call. It only refers to what it is given, so it lasts no longer than the call's expression.
class KernelOperand {
 public:
  KernelOperand(std::nullptr_t) {}
  KernelOperand(const Tensor& whole);
  KernelOperand(const Shaped& shaped) : KernelOperand(shaped.tensor, shaped.sizes, shaped.strides) {}

  const Tensor* tensor = nullptr;  // Null if it is absent, as an undefined tensor is.
  IntArrayRef sizes;
  IntArrayRef strides;

 private:
  KernelOperand(const Tensor& given, IntArrayRef sizes, IntArrayRef strides)
      : tensor(given.defined() ? &given : nullptr), sizes(sizes), strides(strides) {}
};

template <class Named>
using OperandsOf = typename Named::template Operands<KernelOperand>;

bool TryLaunch(const kernels::Request& request, std::span<const KernelOperand* const> given,
               std::span<const runtime::RandomTag> random_tags);
bool HasPlan(const kernels::Request& request, std::span<const KernelOperand* const> given);

// Calls one of the named kernels of driver.h. False if the device lacks it for these operands: nothing is done then.
//
//   TryNamedKernel<kernels::Matmul>({.out = out, .a = a, .b = b}, {.alpha = 2})
template <class Named>
bool TryNamedKernel(const OperandsOf<Named>& operands, const typename Named::Attributes& attributes = {},
                    const typename Named::Scalars& scalars = kernels::NoScalars{},
                    std::span<const runtime::RandomTag> random_tags = {}) {
  return TryLaunch(kernels::Request(Named{}, attributes, scalars), operands.InOrder(), random_tags);
}

// Whether that would succeed. It launches nothing, so a tensor may stand in for one of other sizes.
template <class Named>
bool HasNamedKernel(const OperandsOf<Named>& operands, const typename Named::Attributes& attributes) {
  return HasPlan(kernels::Request(Named{}, attributes, typename Named::Scalars{}), operands.InOrder());
}

}  // namespace npukit::aten

#pragma once

#include <span>

#include "core/aten/launch/dtypes.h"
#include "core/aten/launch/op_scope.h"
#include "core/vm/fixed_vector.h"

namespace npukit::aten {

// Whether to prefer the ".compatible" variant of a kernel that has one.
inline std::atomic<bool> compatible_kernels{false};

// A tensor as an operand of other sizes, at less cost than a view. The tensor may be undefined.
struct Shaped {
  Shaped(const Tensor& whole);
  Shaped(const Tensor& tensor, at::DimVector sizes, at::DimVector strides)
      : tensor(tensor), sizes(std::move(sizes)), strides(std::move(strides)) {}

  const Tensor& tensor;
  at::DimVector sizes, strides;
};

// A call of one of the named kernels of driver.h.
class NamedKernel {
 public:
  explicit NamedKernel(const char* name) : name_(name) {}
  NamedKernel(const NamedKernel&) = delete;

  NamedKernel& Integers(const char* name, IntArrayRef values);
  NamedKernel& Real(const char* name, double value);

  // False if the device lacks the kernel for these operands. Nothing is done then.
  bool TryLaunch(std::initializer_list<Shaped> outputs, std::initializer_list<Shaped> inputs,
                 std::span<const vm::Scalar> scalars = {});

 private:
  const char* const name_;
  vm::FixedVector<npukit_attribute, 8> attributes_;
  vm::FixedVector<vm::Scalar, 32> values_;
};

}  // namespace npukit::aten

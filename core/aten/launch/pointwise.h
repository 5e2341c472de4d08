// The kernel that a pointwise row of the op table fills in.
#pragma once

#include <ATen/TensorIterator.h>

#include "core/aten/launch/kernel.h"

namespace npukit::aten {

// Runs over a TensorIterator, which has done the broadcasting, the type promotion and the checks.
class Pointwise : public Kernel {
 public:
  explicit Pointwise(const at::TensorIteratorBase& iterator);

  using Kernel::At;
  // The outputs come first.
  Place At(int operand) const;

  // Input i in the common dtype. With `exact`, a CPU scalar keeps its digits when that is a half.
  Value Input(int i, bool exact = false);
  // A scalar argument, in the type that the arithmetic is done in.
  Value Parameter(const Scalar& value) { return Number(value, vm::IsFloat(dtype) ? vm::ValueType(dtype) : dtype); }

  void Finish(std::initializer_list<Operand> results);

  const DType dtype;  // The common one.

 private:
  const at::TensorIteratorBase& iterator_;
};

// What a structured op's meta() does, for the pointwise ops that have none.
struct PlainMeta : at::TensorIteratorBase {
  enum Result { kSame, kPromoted, kFloat, kBool };
  void meta(Result result, std::initializer_list<std::reference_wrapper<const Tensor>> inputs);
};

}  // namespace npukit::aten

#include "core/aten/launch/pointwise.h"

#include <bit>

namespace npukit::aten {
namespace {

// An iterator lists its innermost dimension first.
at::DimVector Reversed(IntArrayRef shape) { return {shape.rbegin(), shape.rend()}; }

}  // namespace

Pointwise::Pointwise(const at::TensorIteratorBase& iterator)
    : Kernel(iterator.tensor_base(0), Reversed(iterator.shape())),
      dtype(DTypeOf(iterator.maybe_common_dtype().value_or(iterator.dtype(0)))),
      iterator_(iterator) {}

Place Pointwise::At(int operand) const {
  Place place = {iterator_.tensor_base(operand), {}};
  const IntArrayRef bytes = iterator_.strides(operand);
  const int shift = std::countr_zero(place.tensor.itemsize());
  for (size_t d = 0; d < bytes.size(); ++d) place.map.steps[rank() - 1 - d] = bytes[d] >> shift;
  return place;
}

Value Pointwise::Input(int i, bool exact) {
  const Place from = At(iterator_.noutputs() + i);
  return LoadAs(from, exact && vm::IsFloat(dtype) && IsCpuScalar(from.tensor) ? vm::ValueType(dtype) : dtype);
}

void Pointwise::Finish(std::initializer_list<Operand> results) {
  int operand = 0;
  for (Operand result : results) {
    // An `out` of a wider dtype still gets what the common one can hold.
    const bool predicate = result.value && result.value.type() == NPUKIT_BOOL;
    if (!predicate && iterator_.dtype(operand) != kScalarTypes[dtype]) result = code.Cast(result, dtype);
    Store(At(operand++), result);
  }
  Launch();
}

void PlainMeta::meta(Result result, std::initializer_list<std::reference_wrapper<const Tensor>> inputs) {
  at::TensorIteratorConfig config;
  const Tensor& out = maybe_get_output();
  config.add_output(out);
  for (const Tensor& input : inputs) {
    DTypeOf(input.scalar_type());  // Complex inputs have rules of their own, which the CPU knows.
    config.add_const_input(input);
  }
  config.allow_cpu_scalars(inputs.size() > 1);
  if (result != kSame) config.promote_inputs_to_common_dtype(true).promote_integer_inputs_to_float(result == kFloat);
  if (result == kPromoted || result == kFloat) config.enforce_safe_casting_to_output(true);
  if (result == kBool && !out.defined()) config.declare_static_dtype(at::kBool);
  build(config);
}

}  // namespace npukit::aten

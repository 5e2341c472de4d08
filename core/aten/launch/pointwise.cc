#include "core/aten/launch/pointwise.h"

#include <bit>

namespace npukit::aten {
namespace {

// An iterator lists its innermost dimension first.
at::DimVector Reversed(IntArrayRef shape) { return {shape.rbegin(), shape.rend()}; }

// Or the result's, if the inputs are not promoted. The public accessor asserts that they are.
ScalarType CommonType(const at::TensorIteratorBase& iterator) {
  struct Opened : at::TensorIteratorBase {
    using TensorIteratorBase::common_dtype_;
  };
  const ScalarType common = iterator.*&Opened::common_dtype_;
  return common == ScalarType::Undefined ? iterator.dtype(0) : common;
}

}  // namespace

Pointwise::Pointwise(const at::TensorIteratorBase& iterator)
    : Kernel(iterator.tensor_base(0), Reversed(iterator.shape())),
      dtype(DTypeOf(CommonType(iterator))),
      iterator_(&iterator) {
  for (int i = 0; i < iterator.ntensors(); ++i) operands_.push_back(&iterator.tensor_base(i));
}

Pointwise::Pointwise(Outputs& outputs, TensorRefs inputs)
    : Kernel(inputs.begin()->get(), inputs.begin()->get().numel()),
      dtype(DTypeOf(inputs.begin()->get().scalar_type())) {
  const Tensor& first = *inputs.begin();
  operands_.push_back(&outputs.Set(0, first.sizes(), {}, first.options()));
  for (const Tensor& input : inputs) operands_.push_back(&input);
}

bool AreAlike(const Outputs& outputs, TensorRefs inputs) {
  const Tensor& first = *inputs.begin();
  const ScalarType type = first.scalar_type();
  const auto is_alike = [&](const Tensor& input) {
    if (input.unsafeGetTensorImpl()->is_wrapped_number()) return !input.is_complex();
    return input.dtype() == first.dtype() && input.device() == first.device() && input.sizes() == first.sizes() &&
           input.is_contiguous();
  };
  return outputs.are_new() && IsNpu(first) &&
         (type == at::kFloat || type == at::kBFloat16 || type == at::kHalf || type == at::kDouble) &&
         std::ranges::all_of(inputs, is_alike);
}

Place Pointwise::At(int operand) const {
  Place place = {*operands_[operand], {}};
  if (!iterator_) {
    place.map.steps[0] = 1;
    return place;
  }
  const IntArrayRef bytes = iterator_->strides(operand);
  const int shift = std::countr_zero(place.tensor.itemsize());
  for (size_t d = 0; d < bytes.size(); ++d) place.map.steps[rank() - 1 - d] = bytes[d] >> shift;
  return place;
}

Value Pointwise::Input(int i, bool exact) {
  const Place from = At((iterator_ ? iterator_->noutputs() : 1) + i);
  return LoadAs(from, exact && vm::IsFloat(dtype) && IsCpuScalar(from.tensor) ? vm::ValueType(dtype) : dtype);
}

void Pointwise::Finish(std::initializer_list<Operand> results) {
  int operand = 0;
  for (Operand result : results) {
    // An `out` of a wider dtype still gets what the common one can hold.
    const bool predicate = result.value && result.value.type() == NPUKIT_BOOL;
    if (!predicate && operands_[operand]->scalar_type() != kScalarTypes[dtype]) result = code.Cast(result, dtype);
    Store(At(operand++), result);
  }
  Launch();
}

void PlainMeta::meta(Result result, TensorRefs inputs) {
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

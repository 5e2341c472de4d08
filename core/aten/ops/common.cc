#include "core/aten/ops/common.h"

#include <ATen/ExpandUtils.h>
#include <ATen/native/Resize.h>

namespace npukit::aten {

Tensor Converted(const Tensor& source, ScalarType type) {
  if (source.scalar_type() == type) return source;
  const Tensor result = NewLike(source, type);
  Assign(result, source);
  return result;
}

Tensor Dense(const Tensor& source) {
  if (source.is_non_overlapping_and_dense()) return source;
  const Tensor result = NewTensor(source.sizes(), source.options());
  Assign(result, source);
  return result;
}

Tensor Zeros(IntArrayRef sizes, const at::TensorOptions& options) {
  Tensor result = NewTensor(sizes, options);
  return Zero(result);
}

Tensor NewLike(const Tensor& tensor, std::optional<ScalarType> type) {
  const at::TensorOptions options = tensor.options().dtype(type.value_or(tensor.scalar_type()));
  if (tensor.is_non_overlapping_and_dense()) return NewTensor(tensor.sizes(), tensor.strides(), options);
  return NewTensor(tensor.sizes(), at::infer_dense_strides(tensor.sizes(), tensor.strides()), options);
}

Tensor& Deliver(const Tensor& result, Tensor& out) {
  TORCH_CHECK(out.dtype() == result.dtype(), "Expected out tensor to have dtype ", result.dtype(), ", but got ",
              out.dtype(), " instead");
  if (out.device() != result.device()) ThrowMixedDevices(result.device(), out.device());
  at::native::resize_output(out, result.sizes());
  return Copy(out, result, false);
}

void CheckBroadcastsTo(const Tensor& source, const Tensor& target) {
  if (target.sizes() == source.sizes()) return;
  const at::DimVector sizes = at::infer_size_dimvector(target.sizes(), source.sizes());
  TORCH_CHECK(target.sizes() == IntArrayRef(sizes), "output with shape ", target.sizes(),
              " doesn't match the broadcast shape ", IntArrayRef(sizes));
}

ScalarType WidestFloat(const Tensor& tensor) {
  return DeviceOf(tensor.get_device()).info.dtypes & vm::Bit(NPUKIT_FLOAT64) ? at::kDouble : at::kFloat;
}

}  // namespace npukit::aten

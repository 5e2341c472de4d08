#include "core/aten/launch/structured.h"

#include <ATen/native/Resize.h>

namespace npukit::aten {

Outputs::Outputs(Kind kind, TensorRefs given) : kind_(kind) {
  std::ranges::transform(given, given_, [](const Tensor& tensor) { return &tensor; });
}

const Tensor& Outputs::Set(int64_t i, IntArrayRef sizes, IntArrayRef strides, const at::TensorOptions& options) {
  if (kind_ == kNew) return made_[i] = strides.empty() ? NewTensor(sizes, options) : NewTensor(sizes, strides, options);
  const Tensor& out = *given_[i];
  if (kind_ == kInPlace) {
    TORCH_CHECK(options.dtype() == out.dtype(), "Bad in-place call: input tensor dtype ", out.dtype(),
                " and output tensor dtype ", options.dtype(), " should match");
    TORCH_CHECK(options.device() == out.device(), "Bad in-place call: input tensor device ", out.device(),
                " and output tensor device ", options.device(), " should match");
    TORCH_CHECK(sizes == out.sizes(), "Bad in-place call: input tensor size ", out.sizes(), " and output tensor size ",
                sizes, " should match");
    return out;
  }
  TORCH_CHECK(options.dtype() == out.dtype(), "Expected out tensor to have dtype ", options.dtype(), ", but got ",
              out.dtype(), " instead");
  TORCH_CHECK(options.device() == out.device(), "Expected out tensor to have device ", options.device(), ", but got ",
              out.device(), " instead");
  if (!at::native::resize_output(out, sizes)) return out;
  if (!strides.empty()) {
    out.as_strided_(sizes, strides);
  } else if (options.has_memory_format()) {
    out.unsafeGetTensorImpl()->empty_tensor_restride(*options.memory_format_opt());
  }
  return out;
}

}  // namespace npukit::aten

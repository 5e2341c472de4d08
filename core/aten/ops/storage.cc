// Making tensors, and changing the memory behind them.
#include <ATen/EmptyTensor.h>
#include <ATen/native/Resize.h>
#include <c10/core/CachingDeviceAllocator.h>

#include "core/aten/ops/common.h"

namespace npukit::aten {
namespace {

at::TensorOptions OptionsOf(std::optional<ScalarType> dtype, std::optional<at::Layout> layout,
                            std::optional<at::Device> device, std::optional<bool> pin_memory) {
  TORCH_CHECK_NOT_IMPLEMENTED(layout.value_or(at::kStrided) == at::kStrided, "npu has only strided tensors");
  TORCH_CHECK(!pin_memory.value_or(false), "Only dense CPU tensors can be pinned");
  return at::TensorOptions().dtype(dtype).device(device.value_or(kNpu));
}

// As torch.use_deterministic_algorithms promises.
void FillIfDeterministic(const Tensor& fresh) {
  const at::Context& context = at::globalContext();
  if (!context.deterministicAlgorithms() || !context.deterministicFillUninitializedMemory() || fresh.numel() == 0)
    return;
  const ScalarType type = fresh.scalar_type();
  if (fresh.is_floating_point() || fresh.is_complex()) {
    fresh.fill_(NAN);
  } else if (type <= at::kLong || type == at::kBool) {
    fresh.fill_(type == at::kByte ? 255 : INT64_MAX >> (64 - 8 * fresh.itemsize()));
  }
}

void GrowStorage(const Tensor& self, size_t bytes) {
  if (bytes > self.storage().nbytes()) ResizeStorage(self.storage(), bytes);
}

}  // namespace

Tensor Empty(IntArrayRef size, std::optional<ScalarType> dtype, std::optional<at::Layout> layout,
             std::optional<at::Device> device, std::optional<bool> pin_memory, std::optional<at::MemoryFormat> format) {
  Tensor result = NewTensor(size, OptionsOf(dtype, layout, device, pin_memory).memory_format(format));
  FillIfDeterministic(result);
  return result;
}

Tensor EmptyStrided(IntArrayRef size, IntArrayRef stride, std::optional<ScalarType> dtype,
                    std::optional<at::Layout> layout, std::optional<at::Device> device,
                    std::optional<bool> pin_memory) {
  Tensor result = NewTensor(size, stride, OptionsOf(dtype, layout, device, pin_memory));
  if (result.is_non_overlapping_and_dense()) FillIfDeterministic(result);
  return result;
}

// Autograd's zeros, which have no memory.
Tensor ZeroTensor(IntArrayRef size, std::optional<ScalarType> dtype, std::optional<at::Layout> layout,
                  std::optional<at::Device> device, std::optional<bool> pin_memory) {
  const at::TensorOptions options = OptionsOf(dtype, layout, device, pin_memory);
  const c10::Device place(kNpu, DeviceOf(options.device().index()).index);
  const size_t bytes = at::detail::computeStorageNbytesContiguous(size, options.dtype().itemsize());
  const c10::DispatchKeySet keys = c10::DispatchKeySet(c10::DispatchKey::PrivateUse1).add(c10::DispatchKey::ZeroTensor);
  Tensor zeros = at::detail::make_tensor<c10::TensorImpl>(c10::Storage({}, bytes, c10::DataPtr(nullptr, place)), keys,
                                                          options.dtype());
  zeros.unsafeGetTensorImpl()->set_sizes_contiguous(size);
  return zeros;
}

const Tensor& Resize(const Tensor& self, IntArrayRef size, std::optional<at::MemoryFormat> format) {
  TORCH_CHECK(format != at::MemoryFormat::Preserve, "Unsupported memory format", *format);
  if (self.sizes() != size) {
    at::detail::check_size_nonnegative(size);
    const size_t bytes = at::detail::computeStorageNbytesContiguous(size, self.itemsize(), self.storage_offset());
    if (c10::multiply_integers(size) > 0) GrowStorage(self, bytes);  // First, so that a failure leaves it as it was.
    self.unsafeGetTensorImpl()->set_sizes_contiguous(size);
  }
  if (format) self.unsafeGetTensorImpl()->empty_tensor_restride(*format);
  return self;
}

Tensor& Set(Tensor& self) { return Set(self, NewTensor({0}, self.options()).storage(), 0, {0}, {}); }

Tensor& Set(Tensor& self, at::Storage source, int64_t offset, IntArrayRef size, IntArrayRef stride) {
  at::native::checkSetStorage(self, std::move(source), offset, size, stride);
  const auto contiguous = c10::contiguous_strides(size);
  if (!stride.data()) stride = contiguous;
  GrowStorage(self, at::detail::computeStorageNbytes(size, stride, self.itemsize(), offset));
  self.unsafeGetTensorImpl()->set_sizes_and_strides(size, stride, offset);
  return self;
}

void RecordStream(Tensor& self, at::Stream stream) {
  c10::getDeviceAllocator(kNpu)->recordStream(self.storage().data_ptr(), stream);
}

// Torch's own list leaves out this device, and Module.to would then untie shared parameters.
bool HasCompatibleShallowCopyType(const Tensor& self, const Tensor& from) {
  const auto is_plain = [](const Tensor& tensor) {
    return (IsNpu(tensor) || tensor.is_cpu()) && tensor.layout() == at::kStrided && !tensor.is_nested() &&
           !tensor.is_quantized() && !tensor.key_set().has(c10::DispatchKey::Python);
  };
  return (is_plain(self) && is_plain(from)) ||
         self.unsafeGetTensorImpl()->has_compatible_shallow_copy_type(from.key_set());
}

}  // namespace npukit::aten

#include "core/aten/device/bridge.h"

namespace npukit::aten {

runtime::Stream& StreamOf(const c10::Stream& stream) {
  TORCH_CHECK(stream.device_type() == kNpu, "Expected an npu stream, but got one of ", stream.device());
  return DeviceOf(stream.device_index()).stream(stream.id());
}

void Rethrow(const runtime::Error& error) {
  switch (error.kind) {
    case runtime::Error::kValue: C10_THROW_ERROR(ValueError, error.what());
    case runtime::Error::kIndex: C10_THROW_ERROR(IndexError, error.what());
    case runtime::Error::kOutOfMemory: C10_THROW_ERROR(OutOfMemoryError, error.what());
    case runtime::Error::kNotImplemented: C10_THROW_ERROR(NotImplementedError, error.what());
    default: C10_THROW_ERROR(Error, error.what());
  }
}

runtime::Location LocationOf(const c10::DataPtr& data) {
  const runtime::Block& block = BlockOf(data);
  runtime::Location location = block.location();
  location.offset += static_cast<const std::byte*>(data.get()) - block.address();
  return location;
}

runtime::Location LocationOf(const at::TensorBase& tensor) {
  const uint64_t start = tensor.storage_offset() * tensor.itemsize();
  TORCH_CHECK(start + ExtentOf(tensor) <= tensor.storage().nbytes(), "A tensor of sizes ", tensor.sizes(), " needs ",
              start + ExtentOf(tensor), " bytes, but its storage has been resized to ", tensor.storage().nbytes());
  runtime::Location location = LocationOf(tensor.storage().data_ptr());
  location.offset += start;
  return location;
}

uint64_t ExtentOf(const at::TensorBase& tensor) {
  if (tensor.is_contiguous() || tensor.numel() == 0) return tensor.numel() * tensor.itemsize();
  uint64_t last = 0;
  for (int64_t d = 0; d < tensor.dim(); ++d) last += (tensor.size(d) - 1) * tensor.stride(d);
  return (last + 1) * tensor.itemsize();
}

void ThrowMixedDevices(c10::Device expected, c10::Device found) {
  TORCH_CHECK(false, "Expected all tensors to be on the same device, but found at least two devices, ", expected,
              " and ", found, "!");
}

}  // namespace npukit::aten

#include "core/aten/launch/op_scope.h"

#include <ATen/Context.h>

namespace npukit::aten {

npukit_buffer BufferOf(const at::TensorBase& tensor, const runtime::Device& device, uint32_t access) {
  const c10::Device expected(kNpu, device.index);
  if (tensor.device() != expected) ThrowMixedDevices(expected, tensor.device());
  if (tensor.numel() == 0) return {nullptr, 0, 0, access, 0};
  // A lazy clone gets its own memory before it is written.
  if (access & NPUKIT_WRITE) tensor.storage().mutable_data_ptr();
  const runtime::Location location = LocationOf(tensor);
  return {location.allocation, location.offset, ExtentOf(tensor), access, 0};
}

void ReportNondeterministic() {
  at::globalContext().alertNotDeterministic(OpScope::current().text + " on this npu driver");
}

}  // namespace npukit::aten

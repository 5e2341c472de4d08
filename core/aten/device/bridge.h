// Between torch's tensors, streams and errors, and the runtime's.
#pragma once

#include <ATen/core/Tensor.h>

#include "core/runtime/device/device.h"
#include "core/runtime/memory/caching_allocator.h"
#include "core/runtime/memory/copies.h"

namespace npukit::aten {

using at::IntArrayRef;
using at::Scalar;
using at::ScalarType;
using at::Tensor;
using runtime::Declined;

inline constexpr c10::DeviceType kNpu = c10::DeviceType::PrivateUse1;

inline bool IsNpu(const at::TensorBase& tensor) { return tensor.device().type() == kNpu; }
inline bool IsCpuScalar(const at::TensorBase& tensor) { return tensor.is_cpu() && tensor.dim() == 0; }

// An index of -1 is the current device.
inline runtime::Device& DeviceOf(c10::DeviceIndex index) {
  return runtime::GetDevice(index < 0 ? runtime::CurrentDeviceIndex() : index);
}

runtime::Stream& StreamOf(const c10::Stream& stream);

// Throws the c10 error that Python knows as the right exception.
[[noreturn]] void Rethrow(const runtime::Error& error);

template <class Call>
decltype(auto) Translated(const Call& call) {
  try {
    return call();
  } catch (const runtime::Error& error) {
    Rethrow(error);
  }
}

// The allocator's block behind a pointer of its own, or one that was wrapped since, as by DLPack.
runtime::Block& BlockOf(const c10::DataPtr& data);
runtime::Location LocationOf(const c10::DataPtr& data);
// Where a tensor, which is not empty, begins. Throws if it reaches past its storage.
runtime::Location LocationOf(const at::TensorBase& tensor);
// The bytes from a tensor's first element to the end of its last.
uint64_t ExtentOf(const at::TensorBase& tensor);

// These two skip the dispatcher.
Tensor NewTensor(IntArrayRef sizes, const at::TensorOptions& options);
Tensor NewTensor(IntArrayRef sizes, IntArrayRef strides, const at::TensorOptions& options);
void ResizeStorage(const c10::Storage& storage, size_t bytes);

// Moves a storage to memory that other processes can open, once its device has finished with it. The storage keeps
// the descriptor that this gives.
int ShareStorage(const c10::Storage& storage);
c10::Storage OpenStorage(int descriptor, size_t bytes, c10::DeviceIndex device);
// Over memory of other software's, at its native address. `owner` keeps that alive.
c10::Storage ImportStorage(uint64_t address, size_t bytes, c10::DeviceIndex device, std::shared_ptr<void> owner);

c10::Allocator* PinnedAllocator();

// With torch's usual words.
[[noreturn]] void ThrowMixedDevices(c10::Device expected, c10::Device found);

}  // namespace npukit::aten

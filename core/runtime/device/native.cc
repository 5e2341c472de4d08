#include "core/runtime/device/native.h"

namespace npukit::runtime {

const npukit_native_handles& NativeHandlesOf(const Device& device) {
  if (!device.native_handles) {
    throw Error(Error::kNotImplemented, "The npu driver " + std::string(device.driver.name) +
                                            " cannot share memory with other software. Copy through the CPU instead.");
  }
  return *device.native_handles;
}

NativeDevice NativeDeviceOf(const Device& device) {
  NativeDevice native;
  Check(NativeHandlesOf(device).native_device(device.ordinal, &native.type, &native.id), "name a native device");
  return native;
}

uint64_t NativeAddressOf(const Device& device, npukit_allocation* allocation) {
  uint64_t address = 0;
  Check(NativeHandlesOf(device).native_address(allocation, &address), "give a native address");
  return address;
}

std::optional<uint64_t> NativeStreamOf(const Stream& stream) {
  const npukit_native_handles* handles = stream.device.native_handles;
  if (!handles || !handles->native_stream) {
    return std::nullopt;
  }
  uint64_t native = 0;
  Check(handles->native_stream(stream.handle, &native), "give a native stream");
  return native;
}

void WaitForNative(Stream& stream, uint64_t native) {
  if (const auto wait = NativeHandlesOf(stream.device).wait_for_native) {
    Check(wait(stream.handle, native), "wait for a native stream");
  }
}

void MakeNativeWait(Stream& stream, uint64_t native) {
  constexpr const char* kWhy = "sharing a tensor with other software";
  const auto make_wait = NativeHandlesOf(stream.device).make_native_wait;
  if (!make_wait) {
    stream.Synchronize(kWhy);
    return;
  }
  stream.RefuseCapture(std::string("A wait for the device (") + kWhy + ")");
  Check(make_wait(stream.handle, native), "make a native stream wait");
}

}  // namespace npukit::runtime

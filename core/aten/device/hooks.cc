// What at::Context asks of an accelerator.
#include <ATen/detail/PrivateUse1HooksInterface.h>
#include <c10/core/impl/DeviceGuardImplInterface.h>

#include "core/aten/device/bridge.h"
#include "core/aten/device/generator.h"
#include "core/runtime/memory/pinned_allocator.h"

namespace npukit::aten {
namespace {

const c10::impl::DeviceGuardImplInterface& Guard() { return *c10::impl::getDeviceGuardImpl(kNpu); }

struct Hooks final : at::PrivateUse1HooksInterface {
  bool isBuilt() const override { return true; }
  bool isAvailable() const override { return deviceCount() > 0; }
  bool hasPrimaryContext(c10::DeviceIndex) const override { return runtime::IsRunning(); }
  void init() const override { Translated(runtime::Start); }

  c10::DeviceIndex deviceCount() const override { return Guard().deviceCount(); }
  c10::DeviceIndex getCurrentDevice() const override { return runtime::CurrentDeviceIndex(); }
  void setCurrentDevice(c10::DeviceIndex device) const override { Guard().setDevice({kNpu, device}); }
  c10::DeviceIndex exchangeDevice(c10::DeviceIndex device) const override {
    return Guard().exchangeDevice({kNpu, device}).index();
  }
  c10::DeviceIndex maybeExchangeDevice(c10::DeviceIndex device) const override { return exchangeDevice(device); }

  const at::Generator& getDefaultGenerator(c10::DeviceIndex device) const override { return DefaultGenerator(device); }
  at::Generator getNewGenerator(c10::DeviceIndex device) const override { return NewGenerator(device); }

  c10::Allocator* getPinnedMemoryAllocator() const override { return PinnedAllocator(); }
  bool isPinnedPtr(const void* address) const override {
    return runtime::IsRunning() && runtime::Pinned().Contains(address);
  }

  c10::Device getDeviceFromPtr(void* address) const override {
    for (c10::DeviceIndex i = 0; runtime::IsRunning() && i < deviceCount(); ++i) {
      if (runtime::AllocatorOf(DeviceOf(i)).Find(address)) return {kNpu, i};
    }
    TORCH_CHECK(false, "The address ", address, " is not in the memory of an npu device");
  }

  void resizePrivateUse1Bytes(const c10::Storage& storage, size_t bytes) const override {
    ResizeStorage(storage, bytes);
  }
};

const bool hooks_registered = (at::RegisterPrivateUse1HooksInterface(new Hooks), true);

}  // namespace
}  // namespace npukit::aten

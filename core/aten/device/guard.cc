// Devices, streams and events, as torch.Stream, torch.Event, torch.accelerator and autograd see them.
#include <c10/core/CachingDeviceAllocator.h>
#include <c10/core/impl/DeviceGuardImplInterface.h>

#include <bit>

#include "core/aten/device/bridge.h"
#include "core/aten/launch/dtypes.h"
#include "core/aten/torch_compat.h"
#include "core/runtime/device/native.h"

namespace npukit::aten {
namespace {

c10::Stream Wrap(const runtime::Stream& stream) {
  return c10::Stream(c10::Stream::UNSAFE, c10::Device(kNpu, stream.device.index), stream.id);
}

runtime::Event& EventOf(void* event) { return *static_cast<runtime::Event*>(event); }

struct Guard final : c10::impl::DeviceGuardImplInterface {
  c10::DeviceType type() const override { return kNpu; }
  c10::Device getDevice() const override { return {kNpu, c10::DeviceIndex(runtime::CurrentDeviceIndex())}; }

  c10::Device exchangeDevice(c10::Device device) const override {
    const c10::Device before = getDevice();
    if (device != before) setDevice(device);
    return before;
  }

  // Autograd's threads call this, and must not start the device.
  void setDevice(c10::Device device) const override {
    if (device.has_index()) Translated([&] { runtime::DeviceInfo(device.index()); });
    uncheckedSetDevice(device);
  }

  void uncheckedSetDevice(c10::Device device) const noexcept override {
    if (device.has_index()) runtime::CurrentDeviceIndex() = device.index();
  }

  c10::DeviceIndex deviceCount() const noexcept override {
    try {
      return runtime::DeviceCount();
    } catch (const std::exception&) {
      return 0;  // Using the device gives the cause.
    }
  }

  c10::DeviceCapability getDeviceCapability(c10::Device device) const override {
    const uint32_t dtypes = Translated([&] { return DeviceOf(device.index()).info.dtypes; });
    c10::DeviceCapability capability;
    capability.capability_data.capability_bits = 0;
    for (int dtype = 0; dtype < NPUKIT_DTYPE_COUNT; ++dtype) {
      if (dtypes & vm::Bit(dtype)) capability.capability_data.capability_bits |= 1ull << int(kScalarTypes[dtype]);
    }
    return capability;
  }

  c10::Stream getStream(c10::Device device) const override {
    return Translated([&] { return Wrap(DeviceOf(device.index()).current_stream()); });
  }

  c10::Stream getDefaultStream(c10::Device device) const override {
    return Translated([&] { return Wrap(DeviceOf(device.index()).stream(0)); });
  }

  c10::Stream getStreamFromGlobalPool(c10::Device device, bool urgent) const override {
    return Translated([&] { return Wrap(DeviceOf(device.index()).NextPooledStream(urgent)); });
  }

  c10::Stream getNewStream(c10::Device device, int priority) const override {
    return getStreamFromGlobalPool(device, priority < 0);
  }

  c10::Stream exchangeStream(c10::Stream stream) const override {
    const c10::Stream before = getStream(stream.device());
    runtime::CurrentStreamId(before.device_index()) = Translated([&] { return StreamOf(stream).id; });
    return before;
  }

  void* getStreamNativeHandle(c10::Stream stream) const override {
    return Translated([&]() -> void* {
      const std::optional<uint64_t> native = runtime::NativeStreamOf(StreamOf(stream));
      return native ? std::bit_cast<void*>(*native) : StreamOf(stream).handle;
    });
  }

  bool queryStream(const c10::Stream& stream) const override {
    return Translated([&] { return StreamOf(stream).Poll(); });
  }

  void synchronizeStream(const c10::Stream& stream) const override {
    Translated([&] { StreamOf(stream).Synchronize(); });
  }

  void waitStream(const c10::Stream& waiter, const c10::Stream& source) const NPUKIT_OVERRIDE_SINCE_2_16 {
    Translated([&] {
      runtime::Event event(StreamOf(source).device);
      event.Record(StreamOf(source));
      StreamOf(waiter).Wait(event);
    });
  }

  void synchronizeDevice(c10::DeviceIndex device) const override {
    Translated([&] { DeviceOf(device).Synchronize(); });
  }

  void recordDataPtrOnStream(const c10::DataPtr& data, const c10::Stream& stream) const override {
    c10::getDeviceAllocator(kNpu)->recordStream(data, stream);
  }

  void record(void** event, const c10::Stream& stream, c10::DeviceIndex device, c10::EventFlag flag) const override {
    TORCH_CHECK(device == -1 || device == stream.device_index(), "Event device index ", int(device),
                " does not match recording stream's device index ", int(stream.device_index()), ".");
    Translated([&] {
      // The lowest bit asks for timing. Releases differ in what they call it, and later ones have more bits.
      const auto timing = (int(flag) & 1) != 0 ? runtime::Event::kTimed : runtime::Event::kUntimed;
      if (!*event) *event = new runtime::Event(StreamOf(stream).device, timing);
      EventOf(*event).Record(StreamOf(stream));
    });
  }

  void destroyEvent(void* event, c10::DeviceIndex) const noexcept override {
    delete static_cast<runtime::Event*>(event);
  }

  void block(void* event, const c10::Stream& stream) const override {
    if (event) Translated([&] { StreamOf(stream).Wait(EventOf(event)); });
  }

  bool queryEvent(void* event) const override {
    return !event || Translated([&] { return EventOf(event).Poll(); });
  }

  void synchronizeEvent(void* event) const override {
    if (event) Translated([&] { EventOf(event).Synchronize(); });
  }

  double elapsedTime(void* start, void* end, c10::DeviceIndex) const override {
    TORCH_CHECK_VALUE(start && end, "Both events must be recorded before calculating elapsed time.");
    TORCH_CHECK(queryEvent(start) && queryEvent(end), "Both events must be completed before calculating elapsed time.");
    return Translated([&] { return (EventOf(end).Time() - EventOf(start).Time()) / 1e6; });
  }
};

C10_REGISTER_GUARD_IMPL(PrivateUse1, Guard);

}  // namespace
}  // namespace npukit::aten

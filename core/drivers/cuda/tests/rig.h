// A device with a stream, for tests of the driver's parts.
#pragma once

#include <doctest/doctest.h>

#include <algorithm>
#include <vector>

#include "core/drivers/cuda/activity.h"
#include "core/drivers/cuda/copies.h"

namespace npukit::cuda {

class Rig {
 public:
  explicit Rig(uint32_t index = 0) : activity(Loaded(index)) { activity.Add(stream); }
  ~Rig() {
    kit::Catching([&] { stream.Synchronize(); });
    activity.Sweep();
    activity.Remove(stream);
  }

  template <class T>
  npukit_buffer Upload(const std::vector<T>& values) {
    const uint64_t size = values.size() * sizeof(T);
    auto memory = std::make_unique<DeviceMemory>(device, size);
    allocations_.push_back({device, memory->address(), size, std::move(memory)});
    const npukit_buffer buffer = {&allocations_.back(), 0, size, NPUKIT_READ | NPUKIT_WRITE, 0};
    UploadPageable(stream, staging, buffer, values.data());
    return buffer;
  }

  template <class T>
  std::vector<T> Read(const npukit_buffer& buffer) {
    std::vector<T> values(buffer.extent / sizeof(T));
    Download(stream, values.data(), buffer);
    stream.Synchronize();
    return values;
  }

  // Holds the stream back until the moment is released.
  std::shared_ptr<Moment> Hold() {
    auto gate = std::make_shared<Moment>();
    stream.Wait(gate);
    return gate;
  }

  CUdeviceptr At(const npukit_buffer& buffer) const { return AddressOf(device, buffer); }

  Activity activity;
  const Device& device = activity.device;
  Stream stream{device, activity.faults, 0};
  Staging staging{device};

 private:
  static uint32_t Loaded(uint32_t index) {
    static std::once_flag once;
    std::call_once(once, LoadApi);
    return index;
  }

  std::deque<npukit_allocation> allocations_;
};

// Its code, and its message.
template <class Call>
std::pair<int, std::string> FailureOf(const Call& call) {
  const npukit_status status = kit::Catching(call);
  return {status.code, status.message ? status.message : ""};
}

using Integers = std::vector<int>;

}  // namespace npukit::cuda

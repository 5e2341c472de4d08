#pragma once

#include <array>
#include <atomic>
#include <memory>

#include "core/runtime/device/device.h"

namespace npukit::runtime {

// One T for each device, made from it at first use and never destroyed. The parts above this folder keep their state
// so, and a device knows nothing of them.
template <class T>
class PerDevice {
 public:
  T& Of(Device& device) {
    T* existing = values_[device.index].load(std::memory_order_acquire);
    if (existing) [[likely]] {
      return *existing;
    }
    auto made = std::make_unique<T>(device);
    if (values_[device.index].compare_exchange_strong(existing, made.get())) {
      return *made.release();
    }
    return *existing;
  }

 private:
  std::array<std::atomic<T*>, kMaxDevices> values_{};
};

}  // namespace npukit::runtime

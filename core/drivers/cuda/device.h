#pragma once

#include <atomic>
#include <mutex>
#include <new>

#include "core/drivers/cuda/api.h"

namespace npukit::cuda {

// Devices live as long as the process.
class Device {
 public:
  explicit Device(uint32_t index);

  // The primary context, which torch.cuda uses too. It is made at the first use, as it takes time and memory.
  CUcontext context() const;
  bool has_context() const { return context_ != nullptr; }

  uint32_t index;  // CUDA's ordinal too.
  CUdevice handle = 0;
  npukit_device_info info{};
  int compute_capability;  // Such as 90 for 9.0.
  int multiprocessors;
  int threads_per_multiprocessor;
  int shared_bytes_per_block;  // For a kernel that asks for more than the usual 48 KiB.

 private:
  mutable std::mutex mutex_;
  mutable std::atomic<CUcontext> context_ = nullptr;
};

// Makes a device's context current in this thread, and then brings back the one before.
class ContextScope {
 public:
  explicit ContextScope(const Device& device);
  // For a destructor: if CUDA refuses, so will it refuse the calls in the scope.
  ContextScope(const Device& device, std::nothrow_t) noexcept;
  ContextScope(const ContextScope&) = delete;
  ContextScope& operator=(const ContextScope&) = delete;
  ~ContextScope();

 private:
  CUresult Enter(CUcontext context) noexcept;

  bool pushed_ = false;
};

}  // namespace npukit::cuda

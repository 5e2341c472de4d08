#pragma once

#include <future>

#include "core/drivers/opencl/device.h"

namespace npukit::opencl {

bool IsComplete(cl_event event);

// A marker in a stream, which may not have reached OpenCL yet, or else a signal from the host.
class Moment {
 public:
  // A stream sets the marker once it has queued it. The host signals by setting null.
  using Promise = std::promise<Owned<cl_event>>;

  // It has happened already.
  Moment() = default;
  // `device` is null for the host.
  Moment(const Device* device, Promise& promise) : device_(device), marker_(promise.get_future()) {}

  bool HasHappened() const;
  void Await() const;
  // Whether a queue of `device` can wait for it now.
  bool IsQueuedOn(const Device& device) const { return device_ == &device && IsSet(); }
  // Waits for the promise.
  cl_event marker() const;

 private:
  bool IsSet() const;

  const Device* device_ = nullptr;
  std::shared_future<Owned<cl_event>> marker_;
};

}  // namespace npukit::opencl

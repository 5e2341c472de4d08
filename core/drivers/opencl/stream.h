#pragma once

#include <list>
#include <mutex>

#include "core/drivers/opencl/device.h"

namespace npukit::opencl {

using Moment = Owned<cl_event>;

bool HasHappened(const Moment& moment);
void Await(const Moment& moment);

// The faults of one device, on their way from its streams to the host.
class Faults {
 public:
  // Queues a read of `record`, and then clears it.
  void Fetch(cl_command_queue queue, cl_mem record);
  npukit_fault Take();

 private:
  struct Read {
    npukit_fault fault;
    Moment done;
  };

  void Collect();

  std::mutex mutex_;
  std::list<Read> reads_;
  npukit_fault first_{};
};

// An in-order queue.
class Stream {
 public:
  Stream(const Device& device, Faults& faults);

  // Calls `enqueue` with the queue, and with the buffer that programs write a fault to.
  template <class Enqueue>
  void Submit(const Enqueue& enqueue, bool may_fault = false) {
    std::lock_guard lock(mutex_);
    enqueue(queue_.get(), fault_.get());
    end_ = nullptr;
    may_have_fault_ |= may_fault;
    Check(cl.Flush(queue_.get()), "flush");
  }

  // When the work so far is done, and its fault can be taken. Unless it has to be `fresh`, it may be an earlier one.
  Moment Mark(bool fresh);

  const Device& device;

 private:
  Faults& faults_;
  const Owned<cl_command_queue> queue_;
  const Owned<cl_mem> fault_;
  std::mutex mutex_;
  Moment end_;  // Null if work came after it.
  bool may_have_fault_ = false;
};

}  // namespace npukit::opencl

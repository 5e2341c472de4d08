#pragma once

#include <deque>
#include <functional>
#include <optional>
#include <thread>

#include "core/drivers/opencl/faults.h"
#include "core/drivers/opencl/moment.h"

namespace npukit::opencl {

// An in-order queue.
//
// While it waits for the host or for another device, its work stays in a backlog, which a thread hands to OpenCL
// afterwards. OpenCL's own events cannot do that: they reach no other context, and nothing may be released while a user
// event is pending, though CLBlast releases kernels in every call.
class Stream {
 public:
  struct Work {
    // Gets the queue, and the buffer that programs write a fault to. It may run later, so it owns what it uses.
    std::function<void(cl_command_queue, cl_mem)> enqueue;
    bool blocks = false;  // Then it never runs in the caller's thread.
    bool may_fault = false;
    uint64_t launch_id = 0;
  };

  Stream(const Device& device, Faults& faults);

  void Submit(Work work);
  void Wait(const Moment& moment);
  // When the work so far is done, and its fault can be taken. Unless it has to be `fresh`, it may be an earlier one.
  Moment Mark(bool fresh);
  // Waits for the work so far, and for the thread to end.
  void Finish();

  const Device& device;

 private:
  // With the lock held.
  void Add(Work work);
  void Enqueue(const Work& work);
  void EnqueueBacklog();

  Faults& faults_;
  const Owned<cl_command_queue> queue_;
  const Owned<cl_mem> fault_;
  std::mutex mutex_;           // Guards the rest.
  std::optional<Moment> end_;  // Empty if work came after it.
  bool may_have_fault_ = false;
  std::deque<Work> backlog_;  // Until it is empty, only the thread uses the queue.
  std::jthread thread_;
};

}  // namespace npukit::opencl

#include "core/drivers/opencl/stream.h"

namespace npukit::opencl {

Stream::Stream(const Device& device, Faults& faults)
    : device(device), faults_(faults), queue_(device.NewQueue()), fault_(device.NewBuffer(sizeof kNoFault, &kNoFault)) {
  Mark(true).Await();
}

void Stream::Submit(Work work) {
  std::lock_guard lock(mutex_);
  end_.reset();
  may_have_fault_ |= work.may_fault;
  Add(std::move(work));
}

void Stream::Wait(const Moment& moment) {
  if (moment.HasHappened()) return;
  const auto wait = [this, moment](cl_command_queue queue, cl_mem) {
    const cl_event marker = moment.marker();
    if (!moment.IsQueuedOn(device)) return moment.Await();
    Check(cl.EnqueueBarrierWithWaitList(queue, 1, &marker, nullptr), "barrier");
  };
  Submit({.enqueue = wait, .blocks = !moment.IsQueuedOn(device)});
}

Moment Stream::Mark(bool fresh) {
  std::lock_guard lock(mutex_);
  if (end_ && !fresh) return *end_;
  const auto promise = std::make_shared<Moment::Promise>();
  const Moment moment(&device, *promise);
  const auto mark = [this, promise, fetches = may_have_fault_](cl_command_queue queue, cl_mem fault) {
    if (fetches) faults_.Fetch(queue, fault);
    cl_event handle;
    Check(cl.EnqueueMarkerWithWaitList(queue, 0, nullptr, &handle), "marker");
    const Owned<cl_event> marker(handle, cl.ReleaseEvent);
    // Another queue may wait only for what has been flushed.
    Check(cl.Flush(queue), "flush");
    promise->set_value(marker);
  };
  Add({.enqueue = mark});
  may_have_fault_ = false;
  end_ = moment;
  return moment;
}

void Stream::Finish() {
  Mark(false).Await();
  std::unique_lock lock(mutex_);
  const std::jthread joined = std::move(thread_);
  lock.unlock();
}

void Stream::Add(Work work) {
  if (backlog_.empty() && !work.blocks) return Enqueue(work);
  if (backlog_.empty()) thread_ = std::jthread([this] { EnqueueBacklog(); });
  backlog_.push_back(std::move(work));
}

void Stream::Enqueue(const Work& work) {
  work.enqueue(queue_.get(), fault_.get());
  Check(cl.Flush(queue_.get()), "flush");
}

void Stream::EnqueueBacklog() {
  std::unique_lock lock(mutex_);
  while (!backlog_.empty()) {
    const Work& work = backlog_.front();
    lock.unlock();
    try {
      Enqueue(work);
    } catch (const std::exception& error) {
      faults_.Report({NPUKIT_FAULT_FAILED, 0, work.launch_id, kit::CodeOf(error), 0});
    }
    lock.lock();
    backlog_.pop_front();
  }
}

}  // namespace npukit::opencl

#include "core/drivers/opencl/stream.h"

#include <utility>

namespace npukit::opencl {
namespace {

constexpr npukit_fault kNoFault{};

}  // namespace

bool HasHappened(const Moment& moment) {
  if (!moment) return true;
  const auto status = Ask<cl_int>(cl.GetEventInfo, moment.get(), CL_EVENT_COMMAND_EXECUTION_STATUS);
  if (status < 0) throw Failure(NPUKIT_DEVICE_LOST, "queued work ended with OpenCL error " + std::to_string(status));
  return status == CL_COMPLETE;
}

void Await(const Moment& moment) {
  if (const cl_event event = moment.get()) Check(cl.WaitForEvents(1, &event), "wait");
}

void Faults::Fetch(cl_command_queue queue, cl_mem record) {
  std::list<Read> read(1);
  cl_event done;
  Check(cl.EnqueueReadBuffer(queue, record, CL_FALSE, 0, sizeof kNoFault, &read.front().fault, 0, nullptr, &done),
        "copy");
  read.front().done = Moment(done, cl.ReleaseEvent);
  std::lock_guard lock(mutex_);
  reads_.splice(reads_.end(), read);
  Check(cl.EnqueueFillBuffer(queue, record, &kNoFault, sizeof kNoFault, 0, sizeof kNoFault, 0, nullptr, nullptr),
        "fill");
  Collect();
}

void Faults::Collect() {
  reads_.remove_if([&](const Read& read) {
    if (!HasHappened(read.done)) return false;
    if (first_.kind == NPUKIT_NO_FAULT) first_ = read.fault;
    return true;
  });
}

npukit_fault Faults::Take() {
  std::lock_guard lock(mutex_);
  Collect();
  return std::exchange(first_, {});
}

Stream::Stream(const Device& device, Faults& faults)
    : device(device), faults_(faults), queue_(device.NewQueue()), fault_(device.NewBuffer(sizeof kNoFault, &kNoFault)) {
  Await(Mark(true));
}

Moment Stream::Mark(bool fresh) {
  std::lock_guard lock(mutex_);
  if (end_ && !fresh) return end_;
  if (std::exchange(may_have_fault_, false)) faults_.Fetch(queue_.get(), fault_.get());
  cl_event marker;
  Check(cl.EnqueueMarkerWithWaitList(queue_.get(), 0, nullptr, &marker), "marker");
  end_ = Moment(marker, cl.ReleaseEvent);
  Check(cl.Flush(queue_.get()), "flush");
  return end_;
}

}  // namespace npukit::opencl

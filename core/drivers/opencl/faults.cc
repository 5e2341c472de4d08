#include "core/drivers/opencl/faults.h"

#include <utility>

#include "core/drivers/opencl/moment.h"

namespace npukit::opencl {

void Faults::Fetch(cl_command_queue queue, cl_mem record) {
  std::list<Read> read(1);
  cl_event done;
  Check(cl.EnqueueReadBuffer(queue, record, CL_FALSE, 0, sizeof kNoFault, &read.front().fault, 0, nullptr, &done),
        "copy");
  read.front().done = Owned<cl_event>(done, cl.ReleaseEvent);
  std::lock_guard lock(mutex_);
  reads_.splice(reads_.end(), read);
  Check(cl.EnqueueFillBuffer(queue, record, &kNoFault, sizeof kNoFault, 0, sizeof kNoFault, 0, nullptr, nullptr),
        "fill");
  Collect();
}

void Faults::Collect() {
  reads_.remove_if([&](const Read& read) {
    if (!IsComplete(read.done.get())) {
      return false;
    }
    if (first_.kind == NPUKIT_NO_FAULT) {
      first_ = read.fault;
    }
    return true;
  });
}

npukit_fault Faults::Take() {
  std::lock_guard lock(mutex_);
  Collect();
  return std::exchange(first_, {});
}

void Faults::Report(const npukit_fault& fault) {
  std::lock_guard lock(mutex_);
  if (first_.kind == NPUKIT_NO_FAULT) {
    first_ = fault;
  }
}

}  // namespace npukit::opencl

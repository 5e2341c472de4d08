#include "core/drivers/opencl/moment.h"

namespace npukit::opencl {

bool IsComplete(cl_event event) {
  const auto status = Ask<cl_int>(cl.GetEventInfo, event, CL_EVENT_COMMAND_EXECUTION_STATUS);
  if (status < 0) {
    throw Failure(NPUKIT_DEVICE_LOST, "queued work ended with OpenCL error " + std::to_string(status));
  }
  return status == CL_COMPLETE;
}

bool Moment::IsSet() const {
  return !marker_.valid() || marker_.wait_for(std::chrono::seconds(0)) == std::future_status::ready;
}

cl_event Moment::marker() const try {
  return marker_.valid() ? marker_.get().get() : nullptr;
} catch (const std::future_error&) {
  throw Failure(NPUKIT_DEVICE_LOST, "OpenCL refused a marker");
}

bool Moment::HasHappened() const { return IsSet() && (!marker() || IsComplete(marker())); }

void Moment::Await() const {
  if (const cl_event event = marker()) {
    Check(cl.WaitForEvents(1, &event), "wait");
  }
}

}  // namespace npukit::opencl

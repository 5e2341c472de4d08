#include "core/drivers/cuda/tests/doubles/libcuda/streams.h"

using namespace npukit::cuda::doubles;

struct CUevent_st {
  CUcontext context;
  bool is_timed;
  std::shared_ptr<Marker> marker;  // Null until it is recorded.
};

namespace {

void WaitForEvent(CUevent handle, void (*wait)(const Marker&)) {
  const CUevent_st event = Handles<CUevent_st>::Get(handle);
  if (event.marker) {
    wait(*event.marker);
  }
  Require(event.context->sticky_error == CUDA_SUCCESS, event.context->sticky_error);
  Require(!event.marker || event.marker->is_passed, CUDA_ERROR_NOT_READY);
}

}  // namespace

CUresult cuEventCreate(CUevent* event, unsigned flags) {
  return Call(__func__, [&] {
    *event = Handles<CUevent_st>::Add(new CUevent_st{CurrentContext(), !(flags & CU_EVENT_DISABLE_TIMING), nullptr});
  });
}

CUresult cuEventDestroy(CUevent event) {
  return Call(__func__, [&] { Handles<CUevent_st>::Destroy(event); });
}

CUresult cuEventRecord(CUevent handle, CUstream stream_handle) {
  return Call(__func__, [&] {
    CUevent_st& event = Handles<CUevent_st>::Get(handle);
    CUstream_st& stream = StreamOf(stream_handle);
    Require(event.context == stream.context, CUDA_ERROR_INVALID_HANDLE, "the event is of another context");
    RefuseCapture(stream);
    event.marker = PushMarker(stream);
  });
}

CUresult cuStreamWaitEvent(CUstream stream_handle, CUevent handle, unsigned) {
  return Call(__func__, [&] {
    CUstream_st& stream = StreamOf(stream_handle);
    RefuseCapture(stream);
    Push(stream, {.waits_for = Handles<CUevent_st>::Get(handle).marker});
  });
}

CUresult cuEventQuery(CUevent event) {
  return Call(__func__, [&] { WaitForEvent(event, AwaitBriefly); });
}

CUresult cuEventSynchronize(CUevent event) {
  return Call(__func__, [&] { WaitForEvent(event, Await); });
}

CUresult cuEventElapsedTime(float* milliseconds, CUevent start, CUevent end) {
  return Call(__func__, [&] {
    for (CUevent handle : {start, end}) {
      const CUevent_st& event = Handles<CUevent_st>::Get(handle);
      Require(event.is_timed && event.marker && event.context == start->context, CUDA_ERROR_INVALID_HANDLE,
              "an event is not timed, not recorded, or of another context");
      Require(event.marker->is_passed, CUDA_ERROR_NOT_READY, "an event has not happened");
    }
    *milliseconds = std::chrono::duration<float, std::milli>(end->marker->time - start->marker->time).count();
  });
}

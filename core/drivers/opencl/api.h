// OpenCL 1.2, through the system's loader. It is opened at run time, so that its absence can be explained.
#pragma once

#include <CL/cl.h>

#include <memory>
#include <string>

#include "core/drivers/kit/status.h"

namespace npukit::opencl {

using kit::DeclineUnless;
using kit::Failure;

// clang-format off
#define NPUKIT_OPENCL_FUNCTIONS(F) \
  F(GetPlatformIDs) F(GetPlatformInfo) F(GetDeviceIDs) F(GetDeviceInfo) F(CreateContext) \
  F(CreateCommandQueue) F(ReleaseCommandQueue) F(Flush) F(Finish) \
  F(CreateBuffer) F(CreateSubBuffer) F(ReleaseMemObject) F(EnqueueMapBuffer) F(EnqueueUnmapMemObject) \
  F(EnqueueReadBuffer) F(EnqueueWriteBuffer) F(EnqueueCopyBuffer) F(EnqueueFillBuffer) \
  F(ReleaseEvent) F(WaitForEvents) F(GetEventInfo) \
  F(GetEventProfilingInfo) F(EnqueueMarkerWithWaitList) F(EnqueueBarrierWithWaitList) \
  F(CreateProgramWithSource) F(CreateProgramWithBinary) F(BuildProgram) F(GetProgramInfo) F(GetProgramBuildInfo) \
  F(ReleaseProgram) F(CreateKernel) F(ReleaseKernel) F(SetKernelArg) F(EnqueueNDRangeKernel)
// clang-format on

struct Api {
#define NPUKIT_DECLARE(name) decltype(&cl##name) name;
  NPUKIT_OPENCL_FUNCTIONS(NPUKIT_DECLARE)
#undef NPUKIT_DECLARE
};

extern Api cl;

void LoadApi();

void Check(cl_int code, const char* action);
// For a call that finds memory, where CL_OUT_OF_RESOURCES says that there is none. Elsewhere the device has failed.
void CheckAllocation(cl_int code, const char* action);

template <class Handle>
using Owned = std::shared_ptr<std::remove_pointer_t<Handle>>;

// Calls a function whose last argument is for its error, and owns what it gives.
template <class Create, class Release, class... Args>
auto Make(const char* action, Create create, Release release, Args... args) {
  cl_int code = CL_SUCCESS;
  const auto handle = create(args..., &code);
  Check(code, action);
  return Owned<decltype(handle)>(handle, release);
}

// The answer to one of the clGet...Info calls.
template <class T, class Get, class... Args>
T Ask(Get get, Args... args) {
  T answer{};
  if constexpr (std::is_same_v<T, std::string>) {
    size_t size = 0;
    Check(get(args..., 0, nullptr, &size), "query");
    answer.resize(size);
    Check(get(args..., size, answer.data(), nullptr), "query");
    return answer.c_str();
  } else {
    Check(get(args..., sizeof answer, &answer, nullptr), "query");
    return answer;
  }
}

}  // namespace npukit::opencl

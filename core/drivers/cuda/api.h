// CUDA's driver API. Every function here is in every driver since CUDA 12.0.
#pragma once

#include <cuda.h>

#include "core/drivers/cuda/library.h"
#include "core/drivers/kit/status.h"

namespace npukit::cuda {

using kit::DeclineUnless;
using kit::Failure;

// clang-format off
#define NPUKIT_CUDA_FUNCTIONS(F) \
  F(Init) F(DriverGetVersion) F(GetErrorName) F(GetErrorString) \
  F(DeviceGetCount) F(DeviceGet) F(DeviceGetName) F(DeviceGetAttribute) F(DeviceTotalMem) \
  F(DevicePrimaryCtxRetain) F(CtxGetCurrent) F(CtxPushCurrent) F(CtxPopCurrent) \
  F(MemAlloc) F(MemFree) F(MemGetInfo) F(MemHostAlloc) F(MemFreeHost) F(MemHostGetDevicePointer) \
  F(MemcpyHtoDAsync) F(MemcpyDtoHAsync) F(MemcpyDtoDAsync) F(MemcpyPeerAsync) \
  F(MemsetD8Async) F(MemsetD16Async) F(MemsetD32Async) \
  F(StreamCreateWithPriority) F(StreamDestroy) F(StreamQuery) F(StreamSynchronize) F(StreamWaitEvent) \
  F(EventCreate) F(EventDestroy) F(EventRecord) F(EventQuery) F(EventSynchronize) F(EventElapsedTime) \
  F(ModuleLoadData) F(ModuleGetFunction) F(FuncGetAttribute) F(FuncSetAttribute) F(LaunchKernel) \
  F(DeviceCanAccessPeer) F(CtxEnablePeerAccess) F(PointerGetAttributes) \
  F(StreamBeginCapture) F(StreamEndCapture) F(StreamGetCaptureInfo) \
  F(GraphInstantiateWithFlags) F(GraphLaunch) F(GraphDestroy) F(GraphExecDestroy) F(GraphGetNodes) \
  F(GraphNodeGetType) F(GraphKernelNodeGetParams) F(GraphMemcpyNodeGetParams) F(GraphMemsetNodeGetParams) \
  F(GraphExecKernelNodeSetParams) F(GraphExecMemcpyNodeSetParams) F(GraphExecMemsetNodeSetParams)
// clang-format on

struct Api {
  // NOLINTBEGIN(bugprone-macro-parentheses, readability-identifier-naming): they keep NVIDIA's names.
#define NPUKIT_DECLARE(name) decltype(&cu##name) name;
  NPUKIT_CUDA_FUNCTIONS(NPUKIT_DECLARE)
#undef NPUKIT_DECLARE
  // NOLINTEND(bugprone-macro-parentheses, readability-identifier-naming)
  int version;  // Such as 12080 for CUDA 12.8.
};

extern Api cu;

// Fills in `cu`, and initialises CUDA.
void LoadApi();

// CUDA does not work in a process that was forked after LoadApi.
void RefuseForkedChild();

// Throws the Failure that `result` stands for. An error that ruins the context is NPUKIT_DEVICE_LOST.
[[noreturn]] void Fail(CUresult result, const char* action);

inline void Check(CUresult result, const char* action) {
  if (result != CUDA_SUCCESS) [[unlikely]] {
    Fail(result, action);
  }
}

}  // namespace npukit::cuda

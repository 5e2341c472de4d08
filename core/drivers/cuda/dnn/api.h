// The few functions of cuDNN 9 that its graph API needs.
#pragma once

#include <cudnn_graph.h>

#include <mutex>

#include "core/drivers/cuda/device.h"

namespace npukit::cuda::dnn {

// clang-format off
#define NPUKIT_CUDNN_FUNCTIONS(F) \
  F(GetVersion) F(GetCudartVersion) F(GetErrorString) F(GetLastErrorString) F(Create) F(SetStream) \
  F(BackendCreateDescriptor) F(BackendDestroyDescriptor) F(BackendSetAttribute) F(BackendGetAttribute) \
  F(BackendFinalize) F(BackendExecute)
// clang-format on

// The members have cuDNN's own names.
// NOLINTBEGIN(bugprone-macro-parentheses,readability-identifier-naming)
struct Cudnn {
#define NPUKIT_DECLARE(name) decltype(&cudnn##name) name;
  NPUKIT_CUDNN_FUNCTIONS(NPUKIT_DECLARE)
#undef NPUKIT_DECLARE
};
// NOLINTEND(bugprone-macro-parentheses,readability-identifier-naming)

// Opens the library at the first call. Without it, it declines and says what to install.
const Cudnn& LoadedCudnn();

// A refusal is a decline, which gives cuDNN's reason.
void CheckCudnn(cudnnStatus_t status, const char* action);

// A device's cuDNN handle, set to a stream. Neither handles nor execution plans are thread-safe, so one thread at a
// time has it. The device's context must be current.
class LockedHandle {
 public:
  LockedHandle(const Device& device, CUstream stream);

  cudnnHandle_t get() const { return handle_; }

 private:
  std::unique_lock<std::mutex> lock_;
  cudnnHandle_t handle_;
};

}  // namespace npukit::cuda::dnn

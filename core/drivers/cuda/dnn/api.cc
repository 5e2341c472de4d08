#include "core/drivers/cuda/dnn/api.h"

#include <array>
#include <map>

namespace npukit::cuda::dnn {
namespace {

// The builds for CUDA 12 and 13 have one name.
constexpr LibraryFile kCudnnFiles[] = {{"libcudnn.so.9", "cudnn/lib", 12000}};

constexpr LibrarySpec kCudnnSpec = {
    "cuDNN", kCudnnFiles,
    "Install it with `pip install nvidia-cudnn-cu13`, or nvidia-cudnn-cu12 for a CUDA 12 driver."};

Cudnn OpenCudnn() {
  const Library library(kCudnnSpec, cu.version);
  Cudnn cudnn{};
#define NPUKIT_BIND(name) library.Bind(cudnn.name, "cudnn" #name);
  NPUKIT_CUDNN_FUNCTIONS(NPUKIT_BIND)
#undef NPUKIT_BIND
  const int needed = int(cudnn.GetCudartVersion() / 1000);
  const int installed = cu.version / 1000;
  if (needed > installed) {
    throw Failure(NPUKIT_DECLINED, library.path() + " is for CUDA " + std::to_string(needed) +
                                       ", but NVIDIA's driver is for CUDA " + std::to_string(installed) + ". " +
                                       kCudnnSpec.advice);
  }
  return cudnn;
}

struct SharedHandle {
  std::mutex mutex;
  cudnnHandle_t handle = nullptr;
};

// Never destroyed, as other threads may launch while the process exits.
SharedHandle& SharedHandleOf(const Device& device) {
  static auto& mutex = *new std::mutex;
  static auto& handles = *new std::map<uint32_t, SharedHandle>;
  const std::lock_guard lock(mutex);
  return handles[device.index];
}

}  // namespace

const Cudnn& LoadedCudnn() {
  static const Cudnn cudnn = OpenCudnn();
  return cudnn;
}

void CheckCudnn(cudnnStatus_t status, const char* action) {
  if (status == CUDNN_STATUS_SUCCESS) {
    return;
  }
  std::array<char, 512> reason{};
  LoadedCudnn().GetLastErrorString(reason.data(), reason.size() - 1);
  std::string message = std::string("cuDNN could not ") + action + ": " + LoadedCudnn().GetErrorString(status);
  if (reason[0] != '\0') {
    message += std::string(" (") + reason.data() + ")";
  }
  const bool lacks_memory = status == CUDNN_STATUS_INTERNAL_ERROR_DEVICE_ALLOCATION_FAILED ||
                            status == CUDNN_STATUS_INTERNAL_ERROR_HOST_ALLOCATION_FAILED;
  throw Failure(lacks_memory ? NPUKIT_OUT_OF_MEMORY : NPUKIT_DECLINED, message);
}

LockedHandle::LockedHandle(const Device& device, CUstream stream) {
  SharedHandle& shared = SharedHandleOf(device);
  lock_ = std::unique_lock(shared.mutex);
  if (shared.handle == nullptr) {
    cudnnHandle_t created = nullptr;
    CheckCudnn(LoadedCudnn().Create(&created), "start");
    shared.handle = created;
  }
  handle_ = shared.handle;
  CheckCudnn(LoadedCudnn().SetStream(handle_, stream), "take the stream");
}

}  // namespace npukit::cuda::dnn

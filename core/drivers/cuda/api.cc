#include "core/drivers/cuda/api.h"

#include <unistd.h>

namespace npukit::cuda {
namespace {

constexpr int kLeastDriverVersion = 12000;
constexpr LibraryFile kDriverFiles[] = {{"libcuda.so.1", nullptr, 0}};
constexpr LibrarySpec kDriverSpec = {
    .title = "NVIDIA's driver",
    .files = kDriverFiles,
    .advice = "Install version 525 or newer of NVIDIA's GPU driver. A container must also be given the GPU.",
    .is_required = true,
};

pid_t opening_process = 0;

npukit_code CodeOf(CUresult result) {
  switch (result) {
    case CUDA_ERROR_OUT_OF_MEMORY: return NPUKIT_OUT_OF_MEMORY;
    case CUDA_ERROR_ASSERT:
    case CUDA_ERROR_CONTEXT_IS_DESTROYED:
    case CUDA_ERROR_DEINITIALIZED:
    case CUDA_ERROR_ECC_UNCORRECTABLE:
    case CUDA_ERROR_EXTERNAL_DEVICE:
    case CUDA_ERROR_HARDWARE_STACK_ERROR:
    case CUDA_ERROR_ILLEGAL_ADDRESS:
    case CUDA_ERROR_ILLEGAL_INSTRUCTION:
    case CUDA_ERROR_INVALID_ADDRESS_SPACE:
    case CUDA_ERROR_INVALID_PC:
    case CUDA_ERROR_LAUNCH_FAILED:
    case CUDA_ERROR_LAUNCH_TIMEOUT:
    case CUDA_ERROR_MISALIGNED_ADDRESS:
    case CUDA_ERROR_NVLINK_UNCORRECTABLE:
    case CUDA_ERROR_CONTAINED:
    case CUDA_ERROR_TENSOR_MEMORY_LEAK:
    case CUDA_ERROR_UNKNOWN: return NPUKIT_DEVICE_LOST;
    default: return NPUKIT_INVALID;
  }
}

}  // namespace

Api cu;

void LoadApi() {
  const Library library(kDriverSpec, 0);
#define NPUKIT_BIND(name) library.Bind(cu.name, NPUKIT_CUDA_SYMBOL(cu##name));
  NPUKIT_CUDA_FUNCTIONS(NPUKIT_BIND)
#undef NPUKIT_BIND
  Check(cu.DriverGetVersion(&cu.version), "query its version");
  if (cu.version < kLeastDriverVersion) {
    throw Failure(NPUKIT_INVALID, "NVIDIA's driver is older than CUDA 12. " + std::string(kDriverSpec.advice));
  }
  const CUresult result = cu.Init(0);
  if (result == CUDA_ERROR_NO_DEVICE) {
    throw Failure(NPUKIT_INVALID, "NVIDIA's driver shows no GPU. Check nvidia-smi and CUDA_VISIBLE_DEVICES.");
  }
  Check(result, "start");
  opening_process = getpid();
}

void RefuseForkedChild() {
  if (getpid() != opening_process) {
    throw Failure(NPUKIT_INVALID,
                  "CUDA cannot be used in a process that was forked after its devices were counted. "
                  "Use the 'spawn' start method.");
  }
}

void Fail(CUresult result, const char* action) {
  const char* name = nullptr;
  const char* meaning = nullptr;
  cu.GetErrorName(result, &name);
  cu.GetErrorString(result, &meaning);
  const std::string cause = name && meaning ? std::string(meaning) + ", " + name : "error " + std::to_string(result);
  throw Failure(CodeOf(result), "CUDA failed (" + std::string(action) + "): " + cause);
}

}  // namespace npukit::cuda

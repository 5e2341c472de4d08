#include "core/drivers/cuda/matmul/cublas.h"

#include <map>
#include <mutex>
#include <string>

namespace npukit::cuda::matmul {
namespace {

constexpr LibraryFile kFiles[] = {
    {"libcublasLt.so.13", "cu13/lib", 13000},
    {"libcublasLt.so.12", "cublas/lib", 12000},
};

Cublas Load() {
  const char* advice = cu.version >= kFiles[0].least_driver_version ? "Run `pip install 'nvidia-cublas>=13,<14'`."
                                                                    : "Run `pip install nvidia-cublas-cu12`.";
  const Library library({.title = "cuBLASLt", .files = kFiles, .advice = advice}, cu.version);
  Cublas functions{};
#define NPUKIT_BIND(name) library.Bind(functions.name, NPUKIT_CUDA_SYMBOL(cublasLt##name));
  NPUKIT_CUBLAS_FUNCTIONS(NPUKIT_BIND)
#undef NPUKIT_BIND
  return functions;
}

npukit_code CodeOf(cublasStatus_t status) {
  switch (status) {
    case CUBLAS_STATUS_ALLOC_FAILED: return NPUKIT_OUT_OF_MEMORY;
    case CUBLAS_STATUS_EXECUTION_FAILED: return NPUKIT_DEVICE_LOST;
    default: return NPUKIT_INVALID;
  }
}

}  // namespace

const Cublas& Lt() {
  static const Cublas functions = Load();
  return functions;
}

cublasLtHandle_t HandleOf(const Device& device) {
  static std::mutex mutex;
  static auto& handles = *new std::map<const Device*, cublasLtHandle_t>;
  const std::lock_guard lock(mutex);
  if (!handles.contains(&device)) {
    cublasLtHandle_t handle = nullptr;
    CheckLt(Lt().Create(&handle), "start");
    handles[&device] = handle;
  }
  return handles[&device];
}

void CheckLt(cublasStatus_t status, const char* action) {
  if (status != CUBLAS_STATUS_SUCCESS) [[unlikely]] {
    throw Failure(CodeOf(status), std::string("cuBLASLt could not ") + action + ": " + Lt().GetStatusName(status));
  }
}

}  // namespace npukit::cuda::matmul

// Modules, and launches of their kernels.
#include "core/drivers/cuda/tests/doubles/libcuda/kernels.h"

#include <dlfcn.h>
#include <unistd.h>

#include <cstring>
#include <filesystem>
#include <fstream>
#include <map>
#include <sstream>

#include "core/drivers/cuda/tests/doubles/libcuda/blocks.h"
#include "core/drivers/cuda/tests/doubles/libcuda/graphs.h"

using namespace npukit::cuda::doubles;

struct CUfunc_st {
  std::string name;
  CUcontext context = nullptr;
  ModuleInfo* module = nullptr;
  const KernelInfo* kernel = nullptr;
  unsigned most_dynamic_shared_bytes = 48 * 1024;
};

struct CUmod_st {
  CUcontext context = nullptr;
  void* library = nullptr;
  std::map<std::string, CUfunc_st> functions;
};

namespace npukit::cuda::doubles {
namespace {

constexpr size_t kGreatestParameterAlignment = 64;

CUfunc_st& library_function = *new CUfunc_st;

size_t MostParameterBytes() { return TheSettings().version >= 12010 ? 32764 : 4096; }

void CheckGeometry(const CUDA_KERNEL_NODE_PARAMS& launch, const CUfunc_st& function) {
  const auto within = [](unsigned size, unsigned most) { return size >= 1 && size <= most; };
  Require(within(launch.gridDimX, INT32_MAX) && within(launch.gridDimY, 65535) && within(launch.gridDimZ, 65535),
          CUDA_ERROR_INVALID_VALUE, "the grid is empty or too large");
  Require(within(launch.blockDimX, 1024) && within(launch.blockDimY, 1024) && within(launch.blockDimZ, 64) &&
              within(launch.blockDimX * launch.blockDimY * launch.blockDimZ, 1024),
          CUDA_ERROR_INVALID_VALUE, "the block is empty or too large");
  Require(launch.blockDimX * launch.blockDimY * launch.blockDimZ <= function.kernel->most_threads,
          CUDA_ERROR_INVALID_VALUE, "the block is larger than the kernel's launch bounds");
  Require(launch.sharedMemBytes <= function.most_dynamic_shared_bytes, CUDA_ERROR_INVALID_VALUE,
          "too much shared memory");
}

// Gives the shared library in an image.
std::string_view Unwrap(const char* image) {
  const char* line_end = std::strchr(image, '\n');
  Require(line_end, CUDA_ERROR_INVALID_IMAGE, "the image is not from the double of NVRTC");
  std::istringstream line(std::string(image, line_end));
  std::string heading;
  std::string kind;
  int architecture = 0;
  size_t size = 0;
  line >> heading >> kind >> architecture >> size;
  Require(line && heading == kImageHeading, CUDA_ERROR_INVALID_IMAGE, "the image is not from the double of NVRTC");
  const int capability = TheSettings().capability;
  Require(architecture <= capability && (kind == "compute" || architecture / 10 == capability / 10),
          CUDA_ERROR_NO_BINARY_FOR_GPU, "the image is for another architecture");
  return {line_end + 1, size};
}

void* OpenLibrary(std::string_view bytes) {
  // dlopen would take a path that it has seen for the same library.
  static int count = 0;
  const std::string name = "cuda-double-" + std::to_string(++count) + "-XXXXXX";
  std::string path = (std::filesystem::temp_directory_path() / name).string();
  close(mkstemp(path.data()));
  std::ofstream(path, std::ios::binary) << bytes;
  void* library = dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL);
  unlink(path.c_str());
  if (!library) {
    throw Refusal(CUDA_ERROR_INVALID_IMAGE, dlerror());
  }
  return library;
}

std::string Show(const Triple& index) {
  return "(" + std::to_string(index.x) + ", " + std::to_string(index.y) + ", " + std::to_string(index.z) + ")";
}

}  // namespace

struct KernelLaunch::Arguments {
  std::vector<std::byte> values;
  std::function<void()> work;
  std::vector<void*> pointers;
};

KernelLaunch::KernelLaunch(const CUDA_KERNEL_NODE_PARAMS& parameters) {
  if (parameters.func == &library_function) {
    *this = KernelLaunch(*static_cast<std::function<void()>*>(parameters.kernelParams[0]));
    return;
  }
  const CUfunc_st& function = Handles<CUfunc_st>::Get(parameters.func);
  Require(function.context == CurrentContext(), CUDA_ERROR_INVALID_HANDLE, "the kernel is of another context");
  CheckGeometry(parameters, function);
  const KernelInfo& kernel = *function.kernel;
  Require(!parameters.extra && (parameters.kernelParams || kernel.parameter_count == 0), CUDA_ERROR_INVALID_VALUE,
          "the double takes arguments only as an array of pointers");

  std::vector<size_t> offsets;
  size_t size = 0;
  for (unsigned i = 0; i < kernel.parameter_count; ++i) {
    offsets.push_back((size + kernel.alignments[i] - 1) / kernel.alignments[i] * kernel.alignments[i]);
    size = offsets.back() + kernel.sizes[i];
  }
  Require(size <= MostParameterBytes(), CUDA_ERROR_INVALID_VALUE, "the parameters have too many bytes");
  arguments_ = std::make_shared<Arguments>();
  arguments_->values.resize(size + kGreatestParameterAlignment);
  std::byte* start = arguments_->values.data();
  start += -reinterpret_cast<uintptr_t>(start) % kGreatestParameterAlignment;
  for (unsigned i = 0; i < kernel.parameter_count; ++i) {
    arguments_->pointers.push_back(std::memcpy(start + offsets[i], parameters.kernelParams[i], kernel.sizes[i]));
  }
  parameters_ = parameters;
  parameters_.kernelParams = arguments_->pointers.data();
}

KernelLaunch::KernelLaunch(std::function<void()> work) : arguments_(std::make_shared<Arguments>()) {
  arguments_->work = std::move(work);
  arguments_->pointers = {&arguments_->work};
  parameters_.func = &library_function;
  parameters_.kernelParams = arguments_->pointers.data();
}

void KernelLaunch::Run() const {
  if (arguments_->work) {
    arguments_->work();
    return;
  }
  const CUfunc_st& function = *parameters_.func;
  const Outcome outcome = RunGrid({
      .module = function.module,
      .kernel = function.kernel,
      .size = {parameters_.gridDimX, parameters_.gridDimY, parameters_.gridDimZ},
      .block_size = {parameters_.blockDimX, parameters_.blockDimY, parameters_.blockDimZ},
      .dynamic_shared_bytes = parameters_.sharedMemBytes,
      .arguments = parameters_.kernelParams,
  });
  if (outcome.result != CUDA_SUCCESS) {
    const std::string line = outcome.line ? ", line " + std::to_string(outcome.line) : "";
    throw Refusal(outcome.result, function.name + line + ", block " + Show(outcome.block) + ", thread " +
                                      Show(outcome.thread) + ": " + outcome.cause);
  }
}

}  // namespace npukit::cuda::doubles

CUresult cuModuleLoadData(CUmodule* module, const void* image) {
  return Call(__func__, [&] {
    CUcontext context = CurrentContext();
    void* library = OpenLibrary(Unwrap(static_cast<const char*>(image)));
    *module = Handles<CUmod_st>::Add(new CUmod_st{context, library, {}});
  });
}

CUresult cuModuleGetFunction(CUfunction* handle, CUmodule module_handle, const char* name) {
  return Call(__func__, [&] {
    CUmod_st& module = Handles<CUmod_st>::Get(module_handle);
    Require(module.context == CurrentContext(), CUDA_ERROR_INVALID_HANDLE, "the module is of another context");
    const void* kernel = dlsym(module.library, (std::string("npukit_kernel_") + name).c_str());
    Require(kernel, CUDA_ERROR_NOT_FOUND);
    CUfunc_st& function = module.functions[name];
    if (!function.kernel) {
      function.name = name;
      function.context = module.context;
      function.module = static_cast<ModuleInfo*>(dlsym(module.library, "npukit_module"));
      function.kernel = static_cast<const KernelInfo*>(kernel);
    }
    *handle = Handles<CUfunc_st>::Add(&function);
  });
}

CUresult cuFuncGetAttribute(int* value, CUfunction_attribute attribute, CUfunction handle) {
  return Call(__func__, [&] {
    const CUfunc_st& function = Handles<CUfunc_st>::Get(handle);
    if (attribute == CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK) {
      *value = function.kernel->most_threads;
      return;
    }
    Require(attribute == CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES, CUDA_ERROR_INVALID_VALUE, "the double lacks it");
    *value = 0;  // It is known only for the whole module.
  });
}

CUresult cuFuncSetAttribute(CUfunction handle, CUfunction_attribute attribute, int value) {
  return Call(__func__, [&] {
    Require(attribute == CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES && unsigned(value) <= kMostDynamicSharedBytes,
            CUDA_ERROR_INVALID_VALUE, "another attribute, or more shared memory than there is");
    Handles<CUfunc_st>::Get(handle).most_dynamic_shared_bytes = value;
  });
}

CUresult cuLaunchKernel(CUfunction function, unsigned grid_x, unsigned grid_y, unsigned grid_z, unsigned block_x,
                        unsigned block_y, unsigned block_z, unsigned shared_bytes, CUstream stream, void** arguments,
                        void** extra) {
  return Call(__func__, [&] {
    Submit(stream, KernelLaunch(CUDA_KERNEL_NODE_PARAMS{function, grid_x, grid_y, grid_z, block_x, block_y, block_z,
                                                        shared_bytes, arguments, extra, nullptr, nullptr}));
  });
}

#include "core/drivers/opencl/api.h"

#include <dlfcn.h>

namespace npukit::opencl {
namespace {

std::string Describe(cl_int code, const char* action) {
  return "OpenCL gave error " + std::to_string(code) + " on a " + action;
}

}  // namespace

Api cl;

void LoadApi() {
  void* loader = dlopen("libOpenCL.so.1", RTLD_NOW | RTLD_LOCAL);
  if (!loader) {
    throw Failure(NPUKIT_DEVICE_LOST,
                  "there is no OpenCL loader, libOpenCL.so.1. Install one, and your GPU's OpenCL driver or else PoCL. "
                  "On Debian and Ubuntu: apt install ocl-icd-libopencl1 pocl-opencl-icd");
  }
#define NPUKIT_LOAD(name)                                                                        \
  if (!(cl.name = reinterpret_cast<decltype(cl.name)>(dlsym(loader, "cl" #name)))) {             \
    throw Failure(NPUKIT_DEVICE_LOST, "the OpenCL loader is older than 1.2: it lacks cl" #name); \
  }
  NPUKIT_OPENCL_FUNCTIONS(NPUKIT_LOAD)
#undef NPUKIT_LOAD
}

void Check(cl_int code, const char* action) {
  if (code == CL_SUCCESS) return;
  const bool lacks_memory =
      code == CL_MEM_OBJECT_ALLOCATION_FAILURE || code == CL_OUT_OF_HOST_MEMORY || code == CL_INVALID_BUFFER_SIZE;
  // The codes from CL_INVALID_VALUE down blame the arguments.
  const bool is_our_fault = code <= CL_INVALID_VALUE || code == CL_BUILD_PROGRAM_FAILURE;
  throw Failure(lacks_memory   ? NPUKIT_OUT_OF_MEMORY
                : is_our_fault ? NPUKIT_INVALID
                               : NPUKIT_DEVICE_LOST,
                Describe(code, action));
}

void CheckAllocation(cl_int code, const char* action) {
  if (code == CL_OUT_OF_RESOURCES) throw Failure(NPUKIT_OUT_OF_MEMORY, Describe(code, action));
  Check(code, action);
}

}  // namespace npukit::opencl

// Initialisation, errors, devices and contexts.
#include <pthread.h>

#include <atomic>
#include <cstdio>
#include <cstdlib>
#include <map>
#include <vector>

#include "core/drivers/cuda/tests/doubles/libcuda/state.h"
#include "core/drivers/cuda/tests/doubles/machine.h"

namespace npukit::cuda::doubles {
namespace {

constexpr size_t kDeepestContextStack = 16;

std::atomic<bool> is_initialised = false;
std::atomic<bool> is_forked_child = false;
auto& primary_contexts = *new std::map<int, CUctx_st>;
auto& call_counts = *new std::map<std::string_view, uint64_t>;
thread_local CUcontext context_stack[kDeepestContextStack];
thread_local size_t context_depth = 0;

Settings ReadSettings() {
  Settings settings;
  const std::pair<const char*, int*> variables[] = {
      {"CUDA_DOUBLE_DEVICES", &settings.devices},
      {"CUDA_DOUBLE_CAPABILITY", &settings.capability},
      {"CUDA_DOUBLE_MULTIPROCESSORS", &settings.multiprocessors},
      {"CUDA_DOUBLE_VERSION", &settings.version},
      {"CUDA_DOUBLE_MEGABYTES", &settings.megabytes},
  };
  for (const auto& [name, value] : variables) {
    if (const char* text = std::getenv(name)) {
      *value = std::stoi(text);
    }
  }
  return settings;
}

void RequireDevice(int device) {
  Require(device >= 0 && device < TheSettings().devices, CUDA_ERROR_INVALID_DEVICE, "there is no such device");
}

int DeviceAttribute(CUdevice_attribute attribute) {
  switch (attribute) {
    case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR: return TheSettings().capability / 10;
    case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR: return TheSettings().capability % 10;
    case CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT: return TheSettings().multiprocessors;
    case CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_MULTIPROCESSOR: return 2048;
    case CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN: return kMostDynamicSharedBytes;
    default: throw Refusal(CUDA_ERROR_INVALID_VALUE, "the double lacks this attribute");
  }
}

}  // namespace

const Settings& TheSettings() {
  static const Settings settings = ReadSettings();
  return settings;
}

std::mutex& StateMutex() {
  static auto& mutex = *new std::mutex;
  return mutex;
}

CUresult Call(const char* function, const std::function<void()>& body) {
  if (!is_initialised || is_forked_child) {
    return CUDA_ERROR_NOT_INITIALIZED;
  }
  const std::lock_guard lock(StateMutex());
  ++call_counts[function];
  try {
    body();
    return CUDA_SUCCESS;
  } catch (const Refusal& refusal) {
    if (*refusal.what()) {
      std::fprintf(stderr, "CUDA double: %s: %s\n", function, refusal.what());
    }
    return refusal.result;
  }
}

uint64_t CallsOf(const char* function) {
  const std::lock_guard lock(StateMutex());
  const auto found = call_counts.find(function);
  return found == call_counts.end() ? 0 : found->second;
}

CUcontext ContextOfThread() { return context_depth == 0 ? nullptr : context_stack[context_depth - 1]; }

CUcontext CurrentContext() {
  CUcontext context = ContextOfThread();
  Require(context, CUDA_ERROR_INVALID_CONTEXT, "no context is current");
  Require(context->sticky_error == CUDA_SUCCESS, context->sticky_error);
  return context;
}

}  // namespace npukit::cuda::doubles

using namespace npukit::cuda::doubles;

CUresult cuInit(unsigned flags) {
  if (flags != 0) {
    return CUDA_ERROR_INVALID_VALUE;
  }
  if (TheSettings().devices == 0) {
    return CUDA_ERROR_NO_DEVICE;
  }
  if (!is_initialised.exchange(true)) {
    pthread_atfork(nullptr, nullptr, [] { is_forked_child = true; });
  }
  return Call(__func__, [] {});
}

CUresult cuDriverGetVersion(int* version) {
  *version = TheSettings().version;
  return CUDA_SUCCESS;
}

CUresult cuGetErrorName(CUresult result, const char** name) {
#define NPUKIT_NAME(error)                   \
  {                                          \
    CUDA_ERROR_##error, "CUDA_ERROR_" #error \
  }
  constexpr std::pair<CUresult, const char*> kNames[] = {
      NPUKIT_NAME(ILLEGAL_ADDRESS), NPUKIT_NAME(INVALID_CONTEXT),    NPUKIT_NAME(INVALID_HANDLE),
      NPUKIT_NAME(INVALID_VALUE),   NPUKIT_NAME(LAUNCH_FAILED),      NPUKIT_NAME(NOT_FOUND),
      NPUKIT_NAME(NOT_INITIALIZED), NPUKIT_NAME(MISALIGNED_ADDRESS), NPUKIT_NAME(OUT_OF_MEMORY),
  };
#undef NPUKIT_NAME
  *name = nullptr;
  for (const auto& [known, text] : kNames) {
    if (known == result) {
      *name = text;
    }
  }
  return *name ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

CUresult cuGetErrorString(CUresult, const char** meaning) {
  *meaning = "the double refused";
  return CUDA_SUCCESS;
}

CUresult cuDeviceGetCount(int* count) {
  return Call(__func__, [&] { *count = TheSettings().devices; });
}

CUresult cuDeviceGet(CUdevice* device, int ordinal) {
  return Call(__func__, [&] {
    RequireDevice(ordinal);
    *device = ordinal;
  });
}

CUresult cuDeviceGetName(char* name, int size, CUdevice device) {
  return Call(__func__, [&] {
    RequireDevice(device);
    std::snprintf(name, size, "CUDA double %d", device);
  });
}

CUresult cuDeviceGetAttribute(int* value, CUdevice_attribute attribute, CUdevice device) {
  return Call(__func__, [&] {
    RequireDevice(device);
    *value = DeviceAttribute(attribute);
  });
}

CUresult cuDeviceTotalMem(size_t* size, CUdevice device) {
  return Call(__func__, [&] {
    RequireDevice(device);
    *size = size_t(TheSettings().megabytes) << 20;
  });
}

CUresult cuDeviceCanAccessPeer(int* is_possible, CUdevice device, CUdevice peer) {
  return Call(__func__, [&] {
    RequireDevice(device);
    RequireDevice(peer);
    *is_possible = device != peer;
  });
}

CUresult cuDevicePrimaryCtxRetain(CUcontext* context, CUdevice device) {
  return Call(__func__, [&] {
    RequireDevice(device);
    *context = Handles<CUctx_st>::Add(&primary_contexts[device]);
    (*context)->device = device;
  });
}

CUresult cuCtxGetCurrent(CUcontext* context) {
  return Call(__func__, [&] { *context = ContextOfThread(); });
}

CUresult cuCtxPushCurrent(CUcontext context) {
  return Call(__func__, [&] {
    Require(context_depth < kDeepestContextStack, CUDA_ERROR_INVALID_CONTEXT, "contexts are pushed and never popped");
    context_stack[context_depth] = &Handles<CUctx_st>::Get(context);
    ++context_depth;
  });
}

CUresult cuCtxPopCurrent(CUcontext* context) {
  return Call(__func__, [&] {
    Require(context_depth > 0, CUDA_ERROR_INVALID_CONTEXT, "no context is current");
    *context = context_stack[--context_depth];
  });
}

CUresult cuCtxEnablePeerAccess(CUcontext peer, unsigned flags) {
  return Call(__func__, [&] {
    Require(flags == 0 && peer != CurrentContext(), CUDA_ERROR_INVALID_VALUE, "bad flags, or its own peer");
    Require(CurrentContext()->peers.insert(peer).second, CUDA_ERROR_PEER_ACCESS_ALREADY_ENABLED);
  });
}

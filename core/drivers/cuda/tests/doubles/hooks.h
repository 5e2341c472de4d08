// What the double of libcuda offers to the other doubles and to tests. It must have been loaded already.
#pragma once

#include <cuda.h>
#include <dlfcn.h>

#include <cstdio>
#include <cstdlib>
#include <functional>

namespace npukit::cuda::doubles {

struct Hooks {
  CUresult (*enqueue)(CUstream stream, std::function<void()> work);
  bool (*is_device_range)(const void* address, size_t size);
  bool (*has_context)();
  bool (*is_capturing)(CUstream stream);
  uint64_t (*count_calls)(const char* function);
};

inline void* FindInDouble(const char* symbol) {
  static void* const library = dlopen("libnpukit_cuda_double.so", RTLD_NOW | RTLD_NOLOAD);
  void* found = library ? dlsym(library, symbol) : nullptr;
  if (!found) {
    std::fprintf(stderr, "The double of libcuda is not loaded, or lacks %s.\n", symbol);
    std::abort();
  }
  return found;
}

inline const Hooks& TheHooks() {
  static const auto* const hooks = static_cast<const Hooks*>(FindInDouble("npukit_cuda_double_hooks"));
  return *hooks;
}

// Queues `work` as if it were a kernel, so a graph may run it many times. Only such work can touch device memory. If it
// throws, the context is ruined. One thread does the work of every stream.
inline CUresult Enqueue(CUstream stream, std::function<void()> work) {
  return TheHooks().enqueue(stream, std::move(work));
}
// Whether the range lies in one allocation of the current context.
inline bool IsDeviceRange(const void* address, size_t size) { return TheHooks().is_device_range(address, size); }
inline bool HasContext() { return TheHooks().has_context(); }
inline bool IsCapturing(CUstream stream) { return TheHooks().is_capturing(stream); }
// How often a symbol has been called, such as "cuMemAlloc_v2".
inline uint64_t CountCalls(const char* function) { return TheHooks().count_calls(function); }

}  // namespace npukit::cuda::doubles

// What the double of libcuda and a module from the double of NVRTC know of each other. It includes no header.
#pragma once

namespace npukit::cuda::doubles {

struct Triple {
  unsigned x;
  unsigned y;
  unsigned z;
};

enum class WarpCall { kSync, kShuffle, kBallot, kMatch };

struct Machine {
  Triple thread;
  Triple block;
  Triple block_size;
  Triple grid_size;
  void (*barrier)(int line);
  // Waits for the lanes in `mask`. A shuffle gives the value of lane `source`.
  unsigned long (*meet)(WarpCall call, unsigned mask, unsigned long value, unsigned source);
  // These end the launch.
  void (*trap)();
  void (*misalign)(int line);
};

inline constexpr unsigned kMostDynamicSharedBytes = 227 * 1024;

// A module exports one as `npukit_module`.
struct ModuleInfo {
  Machine* machine;
  char* shared_begin;  // All of its kernels' shared memory, the dynamic included.
  char* shared_end;
  char* dynamic_shared;  // Null if no kernel has any.
};

// A module exports one for each kernel, as `npukit_kernel_NAME`.
struct KernelInfo {
  void (*run)(void** arguments);
  unsigned most_threads;
  unsigned parameter_count;
  const unsigned* sizes;
  const unsigned* alignments;
};

// An image is a line of this, the kind ("sm" or "compute"), the architecture and a size, and then a shared library.
inline constexpr char kImageHeading[] = "npukit-double";

}  // namespace npukit::cuda::doubles

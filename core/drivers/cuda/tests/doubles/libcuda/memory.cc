#include "core/drivers/cuda/tests/doubles/libcuda/memory.h"

#include <sys/mman.h>

#include <algorithm>
#include <cstring>
#include <map>

#include "core/drivers/cuda/tests/doubles/libcuda/graphs.h"

namespace npukit::cuda::doubles {
namespace {

constexpr size_t kPage = 4096;
constexpr size_t kGuard = size_t{1} << 20;
constexpr size_t kStartAlignment = 256;
constexpr size_t kMostRubbish = size_t{4} << 20;  // Filling more would take time and memory.
constexpr char kRubbish = char(0xCD);

struct Region {
  CUcontext context;
  size_t size;
  char* mapping;
  size_t mapping_size;
};
using Regions = std::map<CUdeviceptr, Region>;

Regions& device_regions = *new Regions;
Regions& pinned_regions = *new Regions;

size_t RoundUp(size_t size, size_t unit) { return (size + unit - 1) / unit * unit; }

// -1 if the CPU has none.
int ProtectionKey() {
  static const int key = pkey_alloc(0, PKEY_DISABLE_ACCESS);
  return key;
}

const Region* FindRegion(const Regions& regions, CUdeviceptr address, size_t size) {
  const auto after = regions.upper_bound(address);
  if (after == regions.begin()) {
    return nullptr;
  }
  const auto& [start, region] = *std::prev(after);
  return address - start <= region.size && size <= region.size - (address - start) ? &region : nullptr;
}

// The region ends as near to its guard as its alignment allows.
CUdeviceptr MapRegion(Regions& regions, size_t size) {
  CUcontext context = CurrentContext();
  Require(size > 0, CUDA_ERROR_INVALID_VALUE, "the size is 0");
  const size_t inner = RoundUp(size, kPage);
  void* mapping = mmap(nullptr, inner + 2 * kGuard, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  Require(mapping != MAP_FAILED, CUDA_ERROR_OUT_OF_MEMORY);
  char* first = static_cast<char*>(mapping) + kGuard;
  char* start = first + inner - RoundUp(size, kStartAlignment);
  mprotect(first, inner, PROT_READ | PROT_WRITE);
  std::memset(first, kRubbish, std::min(inner, kMostRubbish));
  std::fill(start + size, first + inner, kRubbish);
  if (&regions == &device_regions && ProtectionKey() >= 0) {
    pkey_mprotect(first, inner, PROT_READ | PROT_WRITE, ProtectionKey());
  }
  regions[CUdeviceptr(start)] = {context, size, static_cast<char*>(mapping), inner + 2 * kGuard};
  return CUdeviceptr(start);
}

// Gives what it has freed. Like CUDA, it waits for the device first.
Region UnmapRegion(Regions& regions, CUdeviceptr address) {
  Require(ContextOfThread(), CUDA_ERROR_INVALID_CONTEXT, "no context is current");
  Require(regions.contains(address), CUDA_ERROR_INVALID_VALUE, "no such allocation starts there");
  const Region region = regions.extract(address).mapped();
  AwaitContext(region.context);
  char* first = region.mapping + kGuard;
  char* end = region.mapping + region.mapping_size - kGuard;
  char* start = reinterpret_cast<char*>(address);
  if (ProtectionKey() >= 0) {
    pkey_mprotect(first, end - first, PROT_READ, 0);
  }
  const auto is_rubbish = [](char byte) { return byte == kRubbish; };
  if (!std::all_of(first, start, is_rubbish) || !std::all_of(start + region.size, end, is_rubbish)) {
    std::fprintf(stderr, "CUDA double: something wrote just outside an allocation of %zu bytes\n", region.size);
    std::abort();
  }
  munmap(region.mapping, region.mapping_size);
  return region;
}

void RequireDeviceRange(CUdeviceptr address, size_t size, CUcontext context) {
  Require(OwnerOf(address, size) == context, CUDA_ERROR_INVALID_VALUE, "the range is not the context's memory");
}

bool IsPinned(const void* address, size_t size) {
  Require(!OwnerOf(CUdeviceptr(address), 1), CUDA_ERROR_INVALID_VALUE, "device memory was given as the host's");
  return FindRegion(pinned_regions, CUdeviceptr(address), size);
}

Node CopyNode(CUdeviceptr target, CUdeviceptr source, size_t size) {
  CUDA_MEMCPY3D copy{};
  copy.dstDevice = target;
  copy.srcDevice = source;
  copy.WidthInBytes = size;
  return copy;
}

void SubmitFill(CUdeviceptr target, unsigned value, unsigned width, size_t count, CUstream stream) {
  RequireDeviceRange(target, count * width, CurrentContext());
  Require(target % width == 0, CUDA_ERROR_INVALID_VALUE, "the address is not aligned");
  Submit(stream, CUDA_MEMSET_NODE_PARAMS{target, 0, value, width, count, 1});
}

}  // namespace

void OpenDeviceMemory() {
  if (ProtectionKey() >= 0) {
    pkey_set(ProtectionKey(), 0);
  }
}

CUcontext OwnerOf(CUdeviceptr address, size_t size) {
  const Region* region = FindRegion(device_regions, address, size);
  return region ? region->context : nullptr;
}

}  // namespace npukit::cuda::doubles

using namespace npukit::cuda::doubles;

CUresult cuMemGetInfo(size_t* free, size_t* total) {
  return Call(__func__, [&] {
    *total = size_t(TheSettings().megabytes) << 20;
    *free = *total - CurrentContext()->allocated;
  });
}

CUresult cuMemAlloc(CUdeviceptr* address, size_t size) {
  return Call(__func__, [&] {
    RefuseUnsafeCall();
    Require(size <= (size_t(TheSettings().megabytes) << 20) - CurrentContext()->allocated, CUDA_ERROR_OUT_OF_MEMORY);
    *address = MapRegion(device_regions, size);
    CurrentContext()->allocated += size;
  });
}

CUresult cuMemFree(CUdeviceptr address) {
  return Call(__func__, [&] {
    RefuseUnsafeCall();
    const Region region = UnmapRegion(device_regions, address);
    region.context->allocated -= region.size;
  });
}

CUresult cuMemHostAlloc(void** address, size_t size, unsigned) {
  return Call(__func__, [&] {
    RefuseUnsafeCall();
    *address = reinterpret_cast<void*>(MapRegion(pinned_regions, size));
  });
}

CUresult cuMemFreeHost(void* address) {
  return Call(__func__, [&] {
    RefuseUnsafeCall();
    UnmapRegion(pinned_regions, CUdeviceptr(address));
  });
}

CUresult cuMemHostGetDevicePointer(CUdeviceptr* address, void* host, unsigned) {
  return Call(__func__, [&] {
    CurrentContext();
    Require(IsPinned(host, 1), CUDA_ERROR_INVALID_VALUE, "the memory is not pinned");
    *address = CUdeviceptr(host);
  });
}

// An unknown address is no error.
CUresult cuPointerGetAttributes(unsigned count, CUpointer_attribute* attributes, void** answers, CUdeviceptr address) {
  return Call(__func__, [&] {
    const Region* on_device = FindRegion(device_regions, address, 1);
    const Region* region = on_device ? on_device : FindRegion(pinned_regions, address, 1);
    for (unsigned i = 0; i < count; ++i) {
      int& answer = *static_cast<int*>(answers[i]);
      if (attributes[i] == CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL) {
        answer = region ? region->context->device : CU_DEVICE_INVALID;
        continue;
      }
      Require(attributes[i] == CU_POINTER_ATTRIBUTE_MEMORY_TYPE, CUDA_ERROR_INVALID_VALUE, "the double lacks it");
      const int type = on_device ? CU_MEMORYTYPE_DEVICE : CU_MEMORYTYPE_HOST;
      answer = region ? type : 0;
    }
  });
}

// CUDA does not promise when it reads a pageable source, so this reads it late too.
CUresult cuMemcpyHtoDAsync(CUdeviceptr target, const void* source, size_t size, CUstream stream) {
  return Call(__func__, [&] {
    RequireDeviceRange(target, size, CurrentContext());
    if (!IsPinned(source, size)) {
      RefuseCapture(StreamOf(stream));
    }
    Submit(stream, CopyNode(target, CUdeviceptr(source), size));
  });
}

CUresult cuMemcpyDtoHAsync(void* target, CUdeviceptr source, size_t size, CUstream stream) {
  return Call(__func__, [&] {
    RequireDeviceRange(source, size, CurrentContext());
    const bool is_pageable = !IsPinned(target, size);
    if (is_pageable) {
      RefuseCapture(StreamOf(stream));
    }
    Submit(stream, CopyNode(CUdeviceptr(target), source, size));
    if (is_pageable) {
      Await(*PushMarker(StreamOf(stream)));
      CurrentContext();
    }
  });
}

CUresult cuMemcpyDtoDAsync(CUdeviceptr target, CUdeviceptr source, size_t size, CUstream stream) {
  return Call(__func__, [&] {
    RequireDeviceRange(target, size, CurrentContext());
    RequireDeviceRange(source, size, CurrentContext());
    Submit(stream, CopyNode(target, source, size));
  });
}

CUresult cuMemcpyPeerAsync(CUdeviceptr target, CUcontext target_context, CUdeviceptr source, CUcontext source_context,
                           size_t size, CUstream stream) {
  return Call(__func__, [&] {
    RequireDeviceRange(target, size, target_context);
    RequireDeviceRange(source, size, source_context);
    RefuseCapture(StreamOf(stream));
    Submit(stream, CopyNode(target, source, size));
  });
}

CUresult cuMemsetD8Async(CUdeviceptr target, unsigned char value, size_t count, CUstream stream) {
  return Call(__func__, [&] { SubmitFill(target, value, sizeof value, count, stream); });
}

CUresult cuMemsetD16Async(CUdeviceptr target, unsigned short value, size_t count, CUstream stream) {
  return Call(__func__, [&] { SubmitFill(target, value, sizeof value, count, stream); });
}

CUresult cuMemsetD32Async(CUdeviceptr target, unsigned value, size_t count, CUstream stream) {
  return Call(__func__, [&] { SubmitFill(target, value, sizeof value, count, stream); });
}

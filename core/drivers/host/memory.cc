#include "core/drivers/host/memory.h"

#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cstring>
#include <new>

namespace npukit::host {
namespace {

constexpr uint64_t kPage = 4096, kHugePage = 2 << 20;
constexpr std::align_val_t kAlignment{64};

uint64_t Align(uint64_t size, uint64_t page) { return (size + page - 1) & ~(page - 1); }

}  // namespace

std::byte* MapPages(uint64_t size, bool inherited) {
  if (size > UINT64_MAX / 2) return nullptr;
  size = Align(size, kPage);
  const uint64_t slack = size >= kHugePage ? kHugePage : 0;
  void* mapped = mmap(nullptr, size + slack, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (mapped == MAP_FAILED) return nullptr;
  auto* data = static_cast<std::byte*>(mapped);
  if (slack) {  // Only aligned ranges get huge pages.
    const uint64_t before = Align(uintptr_t(data), kHugePage) - uintptr_t(data);
    if (before) munmap(data, before);
    data += before;
    munmap(data + size, slack - before);
    madvise(data, size, MADV_HUGEPAGE);
  }
  // Otherwise each DataLoader worker would make every page copy-on-write.
  if (!inherited) madvise(data, size, MADV_DONTFORK);
  return data;
}

int CreateSharedFile(uint64_t size) {
  const int descriptor = memfd_create("npukit", MFD_CLOEXEC);
  if (descriptor < 0 || ftruncate(descriptor, size) == 0) return descriptor;
  close(descriptor);
  return -1;
}

std::byte* MapSharedFile(int descriptor, uint64_t size) {
  if (struct stat status; fstat(descriptor, &status) != 0 || uint64_t(status.st_size) < size) return nullptr;
  void* mapped = mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_SHARED, descriptor, 0);
  return mapped == MAP_FAILED ? nullptr : static_cast<std::byte*>(mapped);
}

void UnmapPages(void* address, uint64_t size) { munmap(address, Align(size, kPage)); }

Scratch::~Scratch() { operator delete(data_, kAlignment); }

void Scratch::Grow(size_t size) {
  auto* data = static_cast<std::byte*>(operator new(size, kAlignment));
  std::memset(data, 0, size);  // Padding lanes are computed on too, and garbage there can be slow.
  operator delete(data_, kAlignment);
  data_ = data;
  size_ = size;
}

}  // namespace npukit::host

#include "core/drivers/host/memory.h"

#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cstring>
#include <fstream>
#include <new>
#include <string>

namespace npukit::host {
namespace {

constexpr uint64_t kPage = 4096, kHugePage = 2 << 20;
constexpr std::align_val_t kAlignment{64};

uint64_t Align(uint64_t size, uint64_t page) { return (size + page - 1) & ~(page - 1); }

// The least limit from a control group up to the root. An unlimited group says "max", which is no number.
uint64_t LeastLimit(const std::string& root, std::string group, const std::string& file) {
  uint64_t least = UINT64_MAX;
  while (true) {
    if (uint64_t limit; std::ifstream(root + group + "/" + file) >> limit) least = std::min(least, limit);
    if (group.find('/') == std::string::npos) return least;
    group.erase(group.rfind('/'));
  }
}

}  // namespace

uint64_t MachineMemory() {
  uint64_t total = uint64_t(sysconf(_SC_PHYS_PAGES)) * sysconf(_SC_PAGESIZE);
  std::ifstream groups("/proc/self/cgroup");
  for (std::string line; std::getline(groups, line);) {
    const std::string group = line.substr(line.rfind(':') + 1);
    if (line.starts_with("0::")) total = std::min(total, LeastLimit("/sys/fs/cgroup", group, "memory.max"));
    if (line.find(":memory:") != std::string::npos) {
      total = std::min(total, LeastLimit("/sys/fs/cgroup/memory", group, "memory.limit_in_bytes"));
    }
  }
  return total;
}

uint64_t AvailableMemory() {
  std::ifstream fields("/proc/meminfo");
  uint64_t kib = 0;
  for (std::string line; std::getline(fields, line);) {
    if (line.starts_with("MemAvailable:") || line.starts_with("SwapFree:"))
      kib += std::stoull(line.substr(line.find(':') + 1));
  }
  return kib ? kib << 10 : UINT64_MAX;
}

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

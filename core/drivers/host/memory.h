// The host's memory, as device memory and as the scratch space of threads.
#pragma once

#include <cstddef>
#include <cstdint>

#include "core/abi/driver.h"

struct npukit_allocation {
  std::byte* data;
  uint64_t size;
  bool is_imported = false;  // Other software owns the memory.
};

namespace npukit::host {

// Zeroed pages, huge ones where the kernel has them, or null. A forked child inherits them only if asked.
std::byte* MapPages(uint64_t size, bool inherited);
// A file in memory that is in no folder, and so cannot be left behind, or -1.
int CreateSharedFile(uint64_t size);
// Null if the file is smaller.
std::byte* MapSharedFile(int descriptor, uint64_t size);
void UnmapPages(void* address, uint64_t size);

inline std::byte* AddressOf(const npukit_buffer& buffer) {
  return buffer.allocation ? buffer.allocation->data + buffer.offset : nullptr;
}

// A buffer that only grows, for a thread to keep between launches.
class Scratch {
 public:
  Scratch() = default;
  Scratch(const Scratch&) = delete;
  ~Scratch();

  // Aligned for any vector. Earlier contents may be lost.
  template <class T = std::byte>
  T* Reserve(size_t count) {
    if (count * sizeof(T) > size_) Grow(count * sizeof(T));
    return reinterpret_cast<T*>(data_);
  }

 private:
  void Grow(size_t size);

  std::byte* data_ = nullptr;
  size_t size_ = 0;
};

}  // namespace npukit::host

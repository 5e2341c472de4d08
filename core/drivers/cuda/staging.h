#pragma once

#include <array>

#include "core/drivers/cuda/moment.h"

namespace npukit::cuda {

// A ring of pinned memory, through which one stream uploads from memory that the caller may change at once. CUDA's own
// copy does not promise to have read such a source: it has not, if some other library happens to have pinned it.
class Staging {
 public:
  explicit Staging(const Device& device) : device_(device) {}
  Staging(const Staging&) = delete;
  Staging& operator=(const Staging&) = delete;
  ~Staging();

  // Waits only if the GPU is a whole ring behind. The context is current, and calls do not overlap.
  void Upload(CUstream stream, CUdeviceptr target, const std::byte* source, uint64_t size);

 private:
  static constexpr size_t kChunkSize = size_t{2} << 20;

  struct Chunk {
    std::byte* memory = nullptr;
    std::optional<Moment> drained;
  };

  void Advance(CUstream stream);

  const Device& device_;
  std::array<Chunk, 4> chunks_;
  size_t current_ = 0;
  size_t used_ = 0;
};

}  // namespace npukit::cuda

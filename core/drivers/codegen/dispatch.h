// One launch of one kernel.
#pragma once

#include <memory>

#include "core/drivers/codegen/geometry.h"
#include "core/drivers/codegen/words.h"

namespace npukit::codegen {

// What a driver makes of a Source.
class Kernel {
 public:
  virtual ~Kernel() = default;
};

// A buffer of the launch, or else a part of its workspace.
struct BufferOrigin {
  static constexpr int kWorkspace = -1;

  int slot;
  uint64_t offset = 0;
  uint64_t extent = 0;
};

// It borrows its routine from the Program.
class Dispatch {
 public:
  // For as many of the geometry's groups, from `first_group` on, as the target takes at once.
  Dispatch(const Routine& routine, const Geometry& geometry, int64_t first_group, const Target& target,
           std::vector<BufferOrigin> buffers, std::vector<int> scalars, std::shared_ptr<Kernel> kernel);

  size_t word_count() const { return words_.size(); }
  const std::vector<BufferOrigin>& buffers() const { return buffers_; }
  // The kernel's arguments in one launch.
  void WriteWords(const npukit_kernel_launch& launch, int64_t* words) const;
  npukit_buffer BufferAt(const npukit_kernel_launch& launch, size_t index) const;

  std::shared_ptr<Kernel> kernel;
  Variant variant;
  int64_t groups;  // Each has the target's `group_size` threads.

 private:
  void PlaceDimensions(const Dimensions& dimensions, int first, int rank);

  const Routine* routine_;
  WordLayout layout_;
  std::vector<int64_t> words_;
  std::vector<BufferOrigin> buffers_;
  std::vector<int> scalars_;
};

}  // namespace npukit::codegen

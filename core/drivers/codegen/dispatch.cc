#include "core/drivers/codegen/dispatch.h"

#include <algorithm>
#include <bit>

namespace npukit::codegen {
namespace {

// With it, the prelude divides a number below 2^31 by `size` with a product and a shift (Granlund and Montgomery,
// 1994).
int64_t Reciprocal(int64_t size) {
  if (size < 1 || size > INT32_MAX) {
    return 0;
  }
  const int shift = std::bit_width(uint64_t(size - 1));
  const uint64_t multiplier = (((uint64_t{1} << shift) - size) << 32) / size + 1;
  return int64_t(uint64_t(shift) << 32 | multiplier);
}

}  // namespace

Dispatch::Dispatch(const Routine& routine, const Geometry& geometry, int64_t first_group, const Target& target,
                   std::vector<BufferOrigin> buffers, std::vector<int> scalars, std::shared_ptr<Kernel> kernel)
    : kernel(std::move(kernel)),
      variant(geometry.variant),
      groups(std::min(geometry.groups - first_group, target.most_groups)),
      routine_(&routine),
      layout_(routine, variant),
      words_(layout_.count()),
      buffers_(std::move(buffers)),
      scalars_(std::move(scalars)) {
  const Space& space = geometry.space;
  words_[WordLayout::kFirstGroup] = first_group;
  words_[WordLayout::kRows] = space.rows();
  words_[WordLayout::kElements] = PointsOf(space.reduced);
  words_[WordLayout::kPartSize] = space.elements();
  words_[WordLayout::kPartStride] = space.part_size;
  words_[WordLayout::kLaneShift] = geometry.lane_shift;
  words_[WordLayout::kLaneBits] = geometry.lane_bits;
  words_[WordLayout::kParallelRank] = std::ssize(space.parallel);
  words_[WordLayout::kReducedRank] = std::ssize(space.reduced);
  for (int map = 0; map < layout_.map_count; ++map) {
    words_[layout_.Offset(map)] = space.offsets[map];
    words_[layout_.SlotStride(map)] = geometry.slot_strides[map];
    words_[layout_.StepStride(map)] = geometry.step_strides[map];
  }
  PlaceDimensions(space.parallel, 0, variant.parallel_rank);
  PlaceDimensions(space.reduced, variant.parallel_rank, variant.reduced_rank);
}

void Dispatch::PlaceDimensions(const Dimensions& dimensions, int first, int rank) {
  for (int d = 0; d < std::ssize(dimensions); ++d) {
    const int place = first + (d + 1 == std::ssize(dimensions) ? rank - 1 : d);
    words_[layout_.Size(place)] = dimensions[d].size;
    words_[layout_.Reciprocal(place)] = Reciprocal(dimensions[d].size);
    for (int map = 0; map < layout_.map_count; ++map) {
      words_[layout_.Stride(map, place)] = dimensions[d].strides[map];
    }
  }
}

npukit_buffer Dispatch::BufferAt(const npukit_kernel_launch& launch, size_t index) const {
  const BufferOrigin& origin = buffers_[index];
  if (origin.slot != BufferOrigin::kWorkspace) {
    return launch.buffers[origin.slot];
  }
  return {launch.workspace.allocation, launch.workspace.offset + origin.offset, origin.extent,
          NPUKIT_READ | NPUKIT_WRITE, 0};
}

void Dispatch::WriteWords(const npukit_kernel_launch& launch, int64_t* words) const {
  std::ranges::copy(words_, words);
  words[WordLayout::kId] = int64_t(launch.id);
  for (int index = 0; index < layout_.buffer_count; ++index) {
    const npukit_buffer buffer = BufferAt(launch, index);
    const int size_bits = std::countr_zero(unsigned(vm::SizeOf(routine_->facts.buffer_dtypes[index])));
    words[layout_.BufferOffset(index)] = int64_t(buffer.offset >> size_bits);
    words[layout_.BufferLength(index)] = int64_t(buffer.extent >> size_bits);
  }
  for (int slot = 0; slot < layout_.scalar_count; ++slot) {
    words[layout_.Scalar(slot)] = launch.scalars[scalars_[slot]].i;
  }
}

}  // namespace npukit::codegen

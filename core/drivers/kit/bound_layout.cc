#include "core/drivers/kit/bound_layout.h"

#include <string>

#include "core/drivers/kit/programs.h"

namespace npukit::kit {
namespace {

using std::to_string;

bool Agree(const npukit_buffer& first, const npukit_buffer& second) {
  return first.extent == second.extent && first.access == second.access &&
         first.offset % NPUKIT_VECTOR_BYTES == second.offset % NPUKIT_VECTOR_BYTES;
}

std::string Describe(const npukit_buffer& buffer) {
  return to_string(buffer.extent) + " bytes with access " + to_string(buffer.access) + ", " +
         to_string(buffer.offset % NPUKIT_VECTOR_BYTES) + " past a multiple of " + to_string(NPUKIT_VECTOR_BYTES);
}

}  // namespace

BoundLayout::BoundLayout(const npukit_program& program, const npukit_launch& layout)
    : parallel_rank_(layout.parallel_rank),
      rank_(layout.rank),
      scalar_count_(program.scalar_count),
      buffers_(layout.buffers, layout.buffers + program.buffer_count) {
  kit::CheckLaunch(program, layout);
  const size_t map_words = program.map_count * (size_t{rank_} + 1);
  sizes_and_maps_.reserve(rank_ + map_words);
  sizes_and_maps_.insert(sizes_and_maps_.end(), layout.sizes, layout.sizes + rank_);
  sizes_and_maps_.insert(sizes_and_maps_.end(), layout.maps, layout.maps + map_words);
}

void BoundLayout::CheckLaunch(const npukit_kernel_launch& launch, uint64_t workspace_size) const {
  for (size_t i = 0; i < buffers_.size(); ++i) {
    if (!Agree(launch.buffers[i], buffers_[i])) {
      throw Failure(NPUKIT_INVALID, "buffer " + to_string(i) + " has " + Describe(launch.buffers[i]) +
                                        ", but was bound with " + Describe(buffers_[i]));
    }
  }
  if (launch.workspace.extent < workspace_size) {
    throw Failure(NPUKIT_INVALID, "the workspace has " + to_string(launch.workspace.extent) + " bytes, not " +
                                      to_string(workspace_size));
  }
  if (launch.scalar_count != scalar_count_) {
    throw Failure(NPUKIT_INVALID,
                  "it takes " + to_string(scalar_count_) + " scalars, not " + to_string(launch.scalar_count));
  }
}

npukit_launch BoundLayout::With(const npukit_kernel_launch& launch) const {
  return {.struct_size = sizeof(npukit_launch),
          .parallel_rank = parallel_rank_,
          .rank = rank_,
          .id = launch.id,
          .sizes = sizes_and_maps_.data(),
          .maps = sizes_and_maps_.data() + rank_,
          .buffers = launch.buffers,
          .scalars = launch.scalars};
}

}  // namespace npukit::kit

#include "core/drivers/cuda/staging.h"

#include <cstring>

#include "core/drivers/cuda/memory.h"

namespace npukit::cuda {

Staging::~Staging() {
  for (const Chunk& chunk : chunks_) {
    if (chunk.memory) {
      FreePinned(device_, chunk.memory);
    }
  }
}

void Staging::Upload(CUstream stream, CUdeviceptr target, const std::byte* source, uint64_t size) {
  for (uint64_t done = 0; done < size;) {
    const size_t part = std::min<uint64_t>(size - done, kChunkSize);
    if (part > kChunkSize - used_) {
      Advance(stream);
    }
    Chunk& chunk = chunks_[current_];
    if (!chunk.memory) {
      chunk.memory = static_cast<std::byte*>(AllocatePinned(device_, kChunkSize));
    }
    std::memcpy(chunk.memory + used_, source + done, part);
    Check(cu.MemcpyHtoDAsync(target + done, chunk.memory + used_, part, stream), "copy to the device");
    used_ += (part + kAlignment - 1) / kAlignment * kAlignment;
    done += part;
  }
}

void Staging::Advance(CUstream stream) {
  std::optional<Moment>& drained = chunks_[current_].drained;
  drained.emplace(device_, /*is_timed=*/false);
  Check(cu.EventRecord(drained->event(), stream), "record an event");
  const size_t next = (current_ + 1) % chunks_.size();
  if (chunks_[next].drained) {
    Check(cu.EventSynchronize(chunks_[next].drained->event()), "wait for an upload");
  }
  current_ = next;
  used_ = 0;
}

}  // namespace npukit::cuda

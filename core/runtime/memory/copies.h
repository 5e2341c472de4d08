// Copies of bytes, as commands of a stream. A size of 0 does nothing.
#pragma once

#include "core/runtime/memory/block.h"

namespace npukit::runtime {

// A pageable source has been read on return. Pinned memory is kept alive until the copy is done.
NPUKIT_API void CopyToDevice(Stream& stream, Location target, const void* source, uint64_t size);

// Done on return, unless the target is pinned and `non_blocking` is set.
NPUKIT_API void CopyToHost(Stream& stream, void* target, Location source, uint64_t size, bool non_blocking);

NPUKIT_API void CopyOnDevice(Stream& stream, Location target, Location source, uint64_t size);

// Runs on the current stream of the source's device, after that of the target's has caught up and before it goes on.
NPUKIT_API void CopyBetweenDevices(Location target, Location source, uint64_t size);

// False if the driver has no fills, and then nothing is queued. `target` is not empty.
NPUKIT_API bool TryZero(Stream& stream, Op op, const npukit_buffer& target);

}  // namespace npukit::runtime

// What the runtime's tests share.
#pragma once

#include "core/runtime/device/device.h"
#include "core/runtime/memory/caching_allocator.h"
#include "core/vm/dtype.h"

namespace npukit::runtime {

inline constexpr uint64_t kMiB = 1 << 20;

// One of two devices of 64 MiB, which lack float64, whose memory the host cannot touch, and whose streams are late.
Device& Npu(int index = 0);

OwnedBlock Allocate(uint64_t size, Stream& stream = Npu().stream(0));

// These use the first int64 of a block.
void Write(Stream& stream, const Block& block, int64_t value);
int64_t Read(Stream& stream, const Block& block);
// Adds 1, or raises a fault if the value is not below `limit`.
void Increment(Stream& stream, const Block& block, int64_t limit = INT64_MAX, vm::DType dtype = NPUKIT_INT64);

}  // namespace npukit::runtime

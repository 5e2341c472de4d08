// The copies and fills of driver.h.
#pragma once

#include "core/drivers/cuda/staging.h"
#include "core/drivers/cuda/stream.h"

namespace npukit::cuda {

void UploadPinned(Stream& stream, const npukit_buffer& target, const void* source);
// `staging` is the stream's own.
void UploadPageable(Stream& stream, Staging& staging, const npukit_buffer& target, const void* source);
// Unless `target` is pinned or the stream is held back, it returns when the copy is done.
void Download(Stream& stream, void* target, const npukit_buffer& source);
// Either buffer may be on any device.
void Copy(Stream& stream, const npukit_buffer& target, const npukit_buffer& source);
void Fill(Stream& stream, const npukit_buffer& target, uint32_t pattern, uint64_t width);

}  // namespace npukit::cuda

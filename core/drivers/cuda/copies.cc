#include "core/drivers/cuda/copies.h"

#include <set>
#include <vector>

namespace npukit::cuda {
namespace {

// Without this, CUDA copies between devices through the host. So a refusal only costs time.
void TryPeerAccess(const Device& device, const Device& peer) {
  static std::mutex mutex;
  static auto& tried = *new std::set<std::pair<uint32_t, uint32_t>>;
  const std::lock_guard lock(mutex);
  if (!tried.emplace(device.index, peer.index).second) {
    return;
  }
  int is_possible = 0;
  if (cu.DeviceCanAccessPeer(&is_possible, device.handle, peer.handle) == CUDA_SUCCESS && is_possible) {
    const ContextScope scope(device);
    cu.CtxEnablePeerAccess(peer.context(), 0);
  }
}

}  // namespace

void UploadPinned(Stream& stream, const npukit_buffer& target, const void* source) {
  const CUdeviceptr to = AddressOf(stream.device, target);
  stream.Submit(0, [to, source, size = target.extent](CUstream handle) {
    Check(cu.MemcpyHtoDAsync(to, source, size, handle), "copy to the device");
  });
}

void UploadPageable(Stream& stream, Staging& staging, const npukit_buffer& target, const void* source) {
  const CUdeviceptr to = AddressOf(stream.device, target);
  const auto* bytes = static_cast<const std::byte*>(source);
  const Stream::Turn turn(stream);
  if (!stream.is_held_back()) {
    staging.Upload(stream.handle(), to, bytes, target.extent);
    return;
  }
  const auto kept = std::make_shared<std::vector<std::byte>>(bytes, bytes + target.extent);
  stream.Submit(0, [&staging, to, kept](CUstream handle) { staging.Upload(handle, to, kept->data(), kept->size()); });
}

void Download(Stream& stream, void* target, const npukit_buffer& source) {
  const CUdeviceptr from = AddressOf(stream.device, source);
  const auto copy = [target, from, size = source.extent](CUstream handle) {
    Check(cu.MemcpyDtoHAsync(target, from, size, handle), "copy to the host");
  };
  if (stream.is_held_back()) {
    stream.Submit(0, copy);
    return;
  }
  // It may block, so it does not take the stream's lock.
  const ContextScope scope(stream.device);
  copy(stream.handle());
}

void Copy(Stream& stream, const npukit_buffer& target, const npukit_buffer& source) {
  const uint64_t size = target.extent;
  const CUdeviceptr to = AddressOf(target.allocation, target.offset, size);
  const CUdeviceptr from = AddressOf(source.allocation, source.offset, size);
  const Device& receiver = target.allocation->device;
  const Device& sender = source.allocation->device;
  if (&receiver == &stream.device && &sender == &stream.device) {
    stream.Submit(0, [=](CUstream handle) { Check(cu.MemcpyDtoDAsync(to, from, size, handle), "copy on the device"); });
    return;
  }
  if (&receiver != &sender) {
    TryPeerAccess(receiver, sender);
    TryPeerAccess(sender, receiver);
  }
  stream.Submit(0, [=, to_context = receiver.context(), from_context = sender.context()](CUstream handle) {
    Check(cu.MemcpyPeerAsync(to, to_context, from, from_context, size, handle), "copy between devices");
  });
}

void Fill(Stream& stream, const npukit_buffer& target, uint32_t pattern, uint64_t width) {
  const CUdeviceptr to = AddressOf(stream.device, target);
  if ((width != 1 && width != 2 && width != 4) || target.offset % width != 0 || target.extent % width != 0) {
    throw Failure(NPUKIT_INVALID, std::to_string(target.extent) + " bytes at offset " + std::to_string(target.offset) +
                                      " cannot be filled with a pattern of " + std::to_string(width) + " bytes");
  }
  stream.Submit(0, [=, count = target.extent / width](CUstream handle) {
    if (width == 1) {
      Check(cu.MemsetD8Async(to, uint8_t(pattern), count, handle), "fill memory");
    } else if (width == 2) {
      Check(cu.MemsetD16Async(to, uint16_t(pattern), count, handle), "fill memory");
    } else {
      Check(cu.MemsetD32Async(to, pattern, count, handle), "fill memory");
    }
  });
}

}  // namespace npukit::cuda

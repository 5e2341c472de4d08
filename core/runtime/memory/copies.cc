#include "core/runtime/memory/copies.h"

#include "core/runtime/device/batch.h"
#include "core/runtime/device/device.h"
#include "core/runtime/memory/pinned_allocator.h"

namespace npukit::runtime {
namespace {

// A driver may make the caller wait for the stream before it reads a pageable source. Past this size the runtime does
// that for it, since only its own waits can be interrupted.
constexpr uint64_t kLargestQueuedUpload = 256 << 10;

// False if the devices cannot reach each other.
bool TryDeviceCopy(Stream& stream, Location target, Location source, uint64_t size) {
  static Name& name = Intern("copy on device");
  const npukit_buffer buffers[] = {target.Buffer(size, NPUKIT_WRITE), source.Buffer(size, NPUKIT_READ)};
  const bool leaves_device = target.device != &stream.device || source.device != &stream.device;
  const Refusal refusal = stream.Submit({.op = {&name}, .action = DeviceCopy{leaves_device}, .buffers = buffers});
  return !refusal;
}

void CopyThroughHost(Stream& stream, Location target, Location source, uint64_t size) {
  stream.Drain();
  const auto staged = std::make_unique_for_overwrite<std::byte[]>(size);
  CopyToHost(source.device->current_stream(), staged.get(), source, size, false);
  Stream& uploading = target.device->current_stream();
  CopyToDevice(uploading, target, staged.get(), size);
  stream.Wait(uploading);
}

}  // namespace

void CopyToDevice(Stream& stream, Location target, const void* source, uint64_t size) {
  if (size == 0) {
    return;
  }
  static Name& name = Intern("copy to device");
  const bool is_pinned = Pinned().RecordStream(source, stream);
  if (!is_pinned && size > kLargestQueuedUpload) {
    stream.Drain();
  }
  const npukit_buffer buffer = target.Buffer(size, NPUKIT_WRITE);
  stream.Submit({.op = {&name}, .action = Upload{source, is_pinned}, .buffers = {&buffer, 1}});
}

void CopyToHost(Stream& stream, void* target, Location source, uint64_t size, bool non_blocking) {
  if (size == 0) {
    return;
  }
  static Name& name = Intern("copy to host");
  const bool is_queued = non_blocking && Pinned().RecordStream(target, stream);
  const npukit_buffer buffer = source.Buffer(size, NPUKIT_READ);
  const Command command = {.op = {&name}, .action = Download{target, !is_queued}, .buffers = {&buffer, 1}};
  if (is_queued) {
    stream.Submit(command);
    return;
  }
  constexpr char kWhy[] = "a copy to the host";
  stream.AllowWait(kWhy);
  // An interrupt frees the target, so the copy is queued only when nothing is left before it.
  TimeWait(kWhy, [&] {
    stream.Drain();
    stream.Submit(command);
    if (!stream.Query()) {
      stream.AwaitBriefly();
    }
  });
  stream_observers.Notify(&StreamObserver::SawStream, stream);
  stream.device.RaiseFault();
}

void CopyOnDevice(Stream& stream, Location target, Location source, uint64_t size) {
  if (size > 0 && !TryDeviceCopy(stream, target, source, size)) {
    CopyThroughHost(stream, target, source, size);
  }
}

bool TryZero(Stream& stream, Op op, const npukit_buffer& target) {
  if (!stream.device.fills) {
    return false;
  }
  const npukit_scalar pattern_and_width[] = {{.i = 0}, {.i = 1}};
  stream.Submit({.op = op, .action = MemoryFill{}, .buffers = {&target, 1}, .scalars = pattern_and_width});
  return true;
}

void CopyBetweenDevices(Location target, Location source, uint64_t size) {
  if (size == 0) {
    return;
  }
  Stream& sending = source.device->current_stream();
  Stream& receiving = target.device->current_stream();
  sending.Wait(receiving);
  bool is_queued = false;
  // An interrupt between the copy and the wait would let the copy land in the memory's next tensor.
  SubmitTogether([&] {
    is_queued = TryDeviceCopy(sending, target, source, size);
    if (is_queued) {
      receiving.Wait(sending);
    }
  });
  if (!is_queued) {
    CopyThroughHost(sending, target, source, size);
    receiving.Wait(sending);
  }
}

}  // namespace npukit::runtime

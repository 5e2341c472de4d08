#include "core/runtime/device/device.h"

#include <bit>
#include <utility>

#include "core/runtime/device/driver_library.h"

namespace npukit::runtime {
namespace {

using std::to_string;

constexpr uint64_t kGreatestAlignment = 4096;

npukit_device_info Describe(const npukit_driver& driver, uint32_t ordinal) {
  npukit_device_info info{};
  info.struct_size = sizeof info;
  Check(driver.describe_device(ordinal, &info), "describe a device");
  info.name[sizeof info.name - 1] = 0;
  if (!std::has_single_bit(info.alignment) || info.alignment > kGreatestAlignment) {
    throw Error(Error::kNoDriver, "The npu driver " + std::string(driver.name) + " gives an alignment of " +
                                      to_string(info.alignment) + ", which is not a power of two up to " +
                                      to_string(kGreatestAlignment) + ".");
  }
  return info;
}

std::pair<Error::Kind, std::string> Explain(const npukit_fault& fault) {
  const std::string value = to_string(fault.value);
  const std::string limit = to_string(fault.limit);
  switch (fault.kind) {
    case NPUKIT_FAULT_INDEX:
      return {Error::kIndex, "index " + value + " is out of range for a dimension of size " + limit};
    case NPUKIT_FAULT_BOUNDS: return {Error::kIndex, "element " + value + " is out of range for a buffer of " + limit};
    case NPUKIT_FAULT_DIVISION: return {Error::kRuntime, "ZeroDivisionError: an integer was divided by zero"};
    case NPUKIT_FAULT_ASSERTION: return {Error::kRuntime, TextOf(fault.value)};
    default:
      if (fault.value == NPUKIT_OUT_OF_MEMORY) {
        return {Error::kOutOfMemory, "the driver ran out of memory"};
      }
      return {Error::kRuntime, "the driver failed with status " + value};
  }
}

}  // namespace

Device::Device(const npukit_driver& driver, int index, uint32_t ordinal, bool launch_blocking)
    : driver(driver),
      index(index),
      ordinal(ordinal),
      launch_blocking(launch_blocking),
      info(Describe(driver, ordinal)),
      timed_waits(FindExtension<npukit_timed_waits>(driver, "timed_waits")),
      free_memory(FindExtension<npukit_free_memory>(driver, "free_memory")),
      fills(FindExtension<npukit_fills>(driver, "fills")),
      event_flags(FindExtension<npukit_event_flags>(driver, "event_flags")),
      bindings(FindExtension<npukit_bindings>(driver, "bindings")),
      graphs(FindExtension<npukit_graphs>(driver, "graphs")),
      native_handles(FindExtension<npukit_native_handles>(driver, "native_handles")) {}

Stream& Device::MakeStream(int id) {
  if (id < 0 || id >= std::ssize(streams_)) {
    throw Error(Error::kValue, label() + " has no stream " + to_string(id) + ".");
  }
  const std::lock_guard lock(mutex_);
  if (!streams_[id]) {
    const int priority = id > kPoolSize ? -1 : 0;
    streams_[id] = new Stream(*this, id, priority);
  }
  return *streams_[id];
}

Stream& Device::NextPooledStream(bool urgent) {
  const int first = urgent ? 1 + kPoolSize : 1;
  const uint32_t turn = handed_out_[urgent]++;
  return stream(first + int(turn % kPoolSize));
}

Stream& Device::AcquireStream() {
  std::unique_lock lock(mutex_);
  for (int i = 0; i < kMostPrivateStreams; ++i) {
    const Stream* existing = streams_[kFirstPrivateStream + i];
    if (acquired_[i] || (existing && !existing->Query())) {
      continue;
    }
    acquired_[i] = true;
    lock.unlock();
    return stream(kFirstPrivateStream + i);
  }
  throw Error(Error::kRuntime, label() + " has " + to_string(kMostPrivateStreams) +
                                   " streams for communication, and all are in use. Destroy unused process groups.");
}

void Device::ReleaseStream(Stream& stream) {
  const std::lock_guard lock(mutex_);
  acquired_[stream.id - kFirstPrivateStream] = false;
}

std::vector<Stream*> Device::PublicStreams() const {
  std::vector<Stream*> existing;
  for (Stream* stream : std::span(streams_).first(kFirstPrivateStream)) {
    if (stream) {
      existing.push_back(stream);
    }
  }
  return existing;
}

void Device::Synchronize() {
  TimeWait("synchronize", [&] {
    for (const Stream* stream : streams_) {
      if (!stream) {
        continue;
      }
      stream->RefuseCapture("A wait for the device (synchronize)");
      stream->Drain();
      stream_observers.Notify(&StreamObserver::SawStream, *stream);
    }
  });
  RaiseFault();
}

void Device::PostFailure(std::string text) {
  const std::lock_guard lock(mutex_);
  if (text.empty() || posted_failure_.empty()) {
    posted_failure_ = std::move(text);
  }
  has_posted_ = !posted_failure_.empty() || posted_fault_.kind != NPUKIT_NO_FAULT;
}

void Device::PostFault(const npukit_fault& fault) {
  const std::lock_guard lock(mutex_);
  if (fault.kind != NPUKIT_NO_FAULT && posted_fault_.kind == NPUKIT_NO_FAULT) {
    posted_fault_ = fault;
    has_posted_ = true;
  }
}

npukit_fault Device::TakePosted() {
  if (!has_posted_) {
    return {};
  }
  const std::lock_guard lock(mutex_);
  has_posted_ = false;
  const npukit_fault fault = std::exchange(posted_fault_, {});
  if (!posted_failure_.empty()) {
    throw Error(Error::kRuntime, std::exchange(posted_failure_, ""));
  }
  return fault;
}

void Device::RaiseFault() {
  npukit_fault fault = TakePosted();
  if (fault.kind == NPUKIT_NO_FAULT && driver.take_fault) {
    Check(driver.take_fault(ordinal, &fault), "report its faults");
  }
  if (fault.kind == NPUKIT_NO_FAULT) {
    return;
  }
  const auto [kind, cause] = Explain(fault);
  std::string message = TextOf(fault.launch_id) + " on " + label() + ": " + cause + ".";
  if (!launch_blocking) {
    message +=
        " The op was queued earlier, so this traceback shows where it was noticed. "
        "Set NPUKIT_LAUNCH_BLOCKING=1 to see the call.";
  }
  throw Error(kind, message);
}

}  // namespace npukit::runtime

#include "core/runtime/device.h"

#include <bit>
#include <utility>

#include "core/runtime/driver_library.h"

namespace npukit::runtime {
namespace {

using std::to_string;

npukit_device_info Describe(const npukit_driver& driver, uint32_t ordinal) {
  npukit_device_info info{};
  info.struct_size = sizeof info;
  Check(driver.describe_device(ordinal, &info), "describe a device");
  info.name[sizeof info.name - 1] = 0;
  if (!std::has_single_bit(info.alignment) || info.alignment > 4096) {
    throw Error(Error::kNoDriver, "The npu driver " + std::string(driver.name) + " gives an alignment of " +
                                      to_string(info.alignment) + ", which is not a power of two up to 4096.");
  }
  return info;
}

std::pair<Error::Kind, std::string> Explain(const npukit_fault& fault) {
  const std::string value = to_string(fault.value), limit = to_string(fault.limit);
  switch (fault.kind) {
    case NPUKIT_FAULT_INDEX:
      return {Error::kIndex, "index " + value + " is out of range for a dimension of size " + limit};
    case NPUKIT_FAULT_BOUNDS: return {Error::kIndex, "element " + value + " is out of range for a buffer of " + limit};
    case NPUKIT_FAULT_DIVISION: return {Error::kRuntime, "ZeroDivisionError: an integer was divided by zero"};
    case NPUKIT_FAULT_ASSERTION: return {Error::kRuntime, TextOf(fault.value)};
    default:
      if (fault.value == NPUKIT_OUT_OF_MEMORY) return {Error::kOutOfMemory, "the driver ran out of memory"};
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
      timed_waits(FindExtension<npukit_timed_waits>(driver, "timed_waits")) {}

Stream& Device::MakeStream(int id) {
  if (id < 0 || id >= std::ssize(streams_))
    throw Error(Error::kValue, label() + " has no stream " + to_string(id) + ".");
  std::lock_guard lock(mutex_);
  if (!streams_[id]) streams_[id] = new Stream(*this, id, id > kPoolSize ? -1 : 0);
  return *streams_[id];
}

Stream& Device::NextPooledStream(bool urgent) {
  return stream(1 + urgent * kPoolSize + handed_out_[urgent]++ % kPoolSize);
}

Stream& Device::AcquireStream() {
  std::unique_lock lock(mutex_);
  for (int i = 0; i < kMostPrivateStreams; ++i) {
    const Stream* made = streams_[kFirstPrivateStream + i];
    if (acquired_[i] || (made && !made->Query())) continue;
    acquired_[i] = true;
    lock.unlock();
    return stream(kFirstPrivateStream + i);
  }
  throw Error(Error::kRuntime, label() + " has " + to_string(kMostPrivateStreams) +
                                   " streams for communication, and all are in use. Destroy unused process groups.");
}

void Device::ReleaseStream(Stream& stream) {
  std::lock_guard lock(mutex_);
  acquired_[stream.id - kFirstPrivateStream] = false;
}

void Device::PostFailure(std::string text) {
  std::lock_guard lock(mutex_);
  if (text.empty() || failure_.empty()) failure_ = std::move(text);
  has_failure_ = !failure_.empty() || posted_.kind;
}

void Device::PostFault(const npukit_fault& fault) {
  std::lock_guard lock(mutex_);
  if (fault.kind && !posted_.kind) posted_ = fault, has_failure_ = true;
}

std::vector<Stream*> Device::PublicStreams() const {
  std::vector<Stream*> made;
  for (Stream* stream : std::span(streams_).first(kFirstPrivateStream)) {
    if (stream) made.push_back(stream);
  }
  return made;
}

void Device::Synchronize() {
  TimeWait("synchronize", [&] {
    for (const Stream* stream : streams_) {
      if (!stream) continue;
      if (stream->capture) stream->RefuseCapture("A wait for the device (synchronize)");
      stream->Drain();
      Notify(&Observer::SawStream, *stream);
    }
  });
  RaiseFault();
}

void Device::RaiseFault() {
  npukit_fault fault{};
  if (has_failure_) {
    std::lock_guard lock(mutex_);
    has_failure_ = false, fault = std::exchange(posted_, {});
    if (!failure_.empty()) throw Error(Error::kRuntime, std::exchange(failure_, ""));
  }
  if (!fault.kind && driver.take_fault) Check(driver.take_fault(ordinal, &fault), "report its faults");
  if (fault.kind == NPUKIT_NO_FAULT) return;
  const auto [kind, cause] = Explain(fault);
  const char* advice = launch_blocking ? ""
                                       : " The op was queued earlier, so this traceback shows where it was noticed. "
                                         "Set NPUKIT_LAUNCH_BLOCKING=1 to see the call.";
  throw Error(kind, TextOf(fault.launch_id) + " on " + label() + ": " + cause + "." + advice);
}

}  // namespace npukit::runtime

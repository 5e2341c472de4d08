#include "core/conformance/session.h"

#include <algorithm>
#include <random>

namespace npukit::conformance {
namespace {

npukit_device_info DescribeFirst(const npukit_driver& driver) {
  npukit_device_info info{};
  info.struct_size = sizeof info;
  ExpectCode(NPUKIT_OK, driver.describe_device(0, &info), "describe_device");
  return info;
}

}  // namespace

std::string Describe(npukit_status status) {
  constexpr const char* kNames[] = {"OK", "DECLINED", "OUT_OF_MEMORY", "INVALID", "DEVICE_LOST"};
  const bool known = uint32_t(status.code) < std::size(kNames);
  return (known ? std::string("NPUKIT_") + kNames[status.code] : "code " + std::to_string(status.code)) +
         (status.message ? std::string(" (") + status.message + ")" : "");
}

void ExpectCode(npukit_code code, npukit_status status, const std::string& call) {
  if (status.code != code) throw Failure(call + " gave " + Describe(status) + ", not " + Describe({code, nullptr}));
}

Session::Session(const npukit_driver& driver, Options options)
    : driver(driver), options(std::move(options)), info(DescribeFirst(driver)) {}

std::shared_ptr<npukit_stream> Session::NewStream(uint32_t device) const {
  npukit_stream* made;
  ExpectCode(NPUKIT_OK, driver.create_stream(device, 0, &made), "create_stream");
  return {made, [&driver = driver](npukit_stream* old) { driver.synchronize_stream(old), driver.destroy_stream(old); }};
}

std::shared_ptr<npukit_event> Session::NewEvent(uint32_t device) const {
  npukit_event* made;
  ExpectCode(NPUKIT_OK, driver.create_event(device, &made), "create_event");
  return {made, driver.destroy_event};
}

std::shared_ptr<npukit_allocation> Session::Allocate(uint64_t size, void** address, uint32_t device) const {
  npukit_allocation* made;
  void* unused = nullptr;
  ExpectCode(NPUKIT_OK, driver.allocate(device, size, &made, address ? address : &unused), "allocate");
  return {made, [this](npukit_allocation* old) { driver.synchronize_stream(stream.get()), driver.deallocate(old); }};
}

std::shared_ptr<npukit_allocation> Session::Upload(const Bytes& bytes, uint32_t device) const {
  const Session& session = *this;
  const auto allocation = Allocate(bytes.size(), nullptr, device);
  const auto own = device ? NewStream(device) : stream;
  CALL(copy_to_device, own.get(), allocation.get(), 0, bytes.data(), bytes.size(), 0);
  CALL(synchronize_stream, own.get());
  return allocation;
}

Bytes Session::Download(npukit_allocation* allocation, uint64_t size, uint32_t device) const {
  const Session& session = *this;
  Bytes bytes(size);
  const auto own = device ? NewStream(device) : stream;
  CALL(copy_to_host, own.get(), bytes.data(), allocation, 0, size);
  CALL(synchronize_stream, own.get());
  return bytes;
}

bool Session::Accepted(npukit_status status, const char* call) {
  if (status.code != NPUKIT_DECLINED) return ExpectCode(NPUKIT_OK, status, call), true;
  if (declined++ == 0) refusal = status.message ? status.message : std::string(call) + " declined";
  return false;
}

Guarded::Guarded(const Session& session, const Bytes& contents, uint64_t alignment, uint32_t access, bool at_offset)
    : session_(session) {
  const uint64_t guard = session.options.guard, offset = guard || at_offset ? (guard / alignment | 1) * alignment : 0;
  image_ = Pattern(offset, 1);
  image_.insert(image_.end(), contents.begin(), contents.end());
  std::ranges::copy(Pattern(guard, 2), std::back_inserter(image_));
  if (!image_.empty()) allocation_ = session.Upload(image_);
  buffer = {allocation_.get(), offset, contents.size(), access, 0};
}

Bytes Guarded::Read(const std::string& name) const {
  if (image_.empty()) return {};
  const Bytes now = session_.Download(allocation_.get(), image_.size());
  const auto compare = [&](uint64_t begin, uint64_t end, const char* where) {
    const auto changed = std::mismatch(now.begin() + begin, now.begin() + end, image_.begin() + begin).first;
    if (changed == now.begin() + end) return;
    throw Failure("byte " + std::to_string(changed - now.begin() - int64_t(buffer.offset)) + " of " + name +
                  " was written, " + where);
  };
  const uint64_t end = buffer.offset + buffer.extent;
  compare(0, buffer.offset, "before its start");
  compare(end, now.size(), "past its end");
  if (!(buffer.access & NPUKIT_WRITE)) compare(buffer.offset, end, "though it is only for reading");
  return {now.begin() + buffer.offset, now.begin() + end};
}

Guarded PoisonedWorkspace(const Session& session, uint64_t size) {
  return {session, Bytes(size, std::byte{0xFF}), session.info.alignment, NPUKIT_READ | NPUKIT_WRITE};
}

Bytes Pattern(size_t size, unsigned seed) {
  Bytes bytes(size);
  std::ranges::generate(bytes, [random = std::minstd_rand(seed + 1)]() mutable { return std::byte(random() >> 9); });
  return bytes;
}

}  // namespace npukit::conformance

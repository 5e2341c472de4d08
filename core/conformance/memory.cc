// Devices, memory and copies.
#include <unistd.h>

#include <algorithm>
#include <bit>
#include <cstring>

#include "core/conformance/checks.h"

namespace npukit::conformance {
namespace {

using std::to_string;

void ExpectBytes(const Bytes& actual, const Bytes& expected, const std::string& after) {
  const auto wrong = std::ranges::mismatch(actual, expected).in1;
  Expect(wrong == actual.end(), "byte " + to_string(wrong - actual.begin()) + " is wrong after " + after);
}

void Description(Session& session) {
  const npukit_device_info& info = session.info;
  Expect(info.struct_size == sizeof info, "describe_device changed struct_size");
  Expect(info.name[0] && std::memchr(info.name, 0, sizeof info.name), "the name is empty, or does not end with a zero");
  Expect(std::has_single_bit(info.alignment) && info.alignment <= 4096, "the alignment is no power of two up to 4096");
  Expect(info.largest_allocation > 0 && info.largest_allocation <= info.total_memory,
         "largest_allocation is not between 1 and total_memory");
  Expect(info.dtypes >> NPUKIT_DTYPE_COUNT == 0, "dtypes has a bit that stands for none");
  Expect(!info.wants_alignments || info.alignment >= NPUKIT_VECTOR_BYTES,
         "it wants alignments, but its own alignment is below NPUKIT_VECTOR_BYTES");
}

void Allocations(Session& session) {
  std::vector<std::pair<Bytes, std::shared_ptr<npukit_allocation>>> all;
  for (const size_t size : {1, 7, 4096, 4097, 100000, 3 << 20, 64, 1}) {
    const Bytes bytes = Pattern(size, all.size());
    all.emplace_back(bytes, session.Upload(bytes));
  }
  for (const auto& [bytes, allocation] : all)
    ExpectBytes(session.Download(allocation.get(), bytes.size()), bytes, "copies to other allocations");
}

void Addresses(Session& session) {
  void* address = nullptr;
  const auto allocation = session.Allocate(5000, &address);
  Expect(bool(address) == bool(session.info.host_addressable),
         "allocate must give an address if host_addressable is 1, and only then");
  if (!address) return;
  Expect(uintptr_t(address) % session.info.alignment == 0, "the address is not a multiple of the alignment");
  std::ranges::copy(Pattern(5000, 0), static_cast<std::byte*>(address));
  ExpectBytes(session.Download(allocation.get(), 5000), Pattern(5000, 0), "the host wrote to the address");
}

void Pinned(Session& session) {
  constexpr uint64_t kSize = 8192;
  void* address;
  CALL(allocate_pinned, 2 * kSize, &address);
  const std::shared_ptr<std::byte> pinned(static_cast<std::byte*>(address),
                                          [&](std::byte* old) { session.driver.deallocate_pinned(old, 2 * kSize); });
  Expect(uintptr_t(address) % 64 == 0, "pinned memory is not aligned to 64 bytes");
  const auto allocation = session.Allocate(kSize);
  std::ranges::copy(Pattern(kSize, 0), pinned.get());
  CALL(copy_to_device, session.stream.get(), allocation.get(), 0, pinned.get(), kSize, 1);
  CALL(copy_to_host, session.stream.get(), pinned.get() + kSize, allocation.get(), 0, kSize);
  CALL(synchronize_stream, session.stream.get());
  ExpectBytes({pinned.get() + kSize, pinned.get() + 2 * kSize}, Pattern(kSize, 0), "copies from and to pinned memory");
}

void Sharing(Session& session) {
  const auto get = session.driver.get_extension;
  Expect(!get || !get("no such extension"), "get_extension gives a table for a name that it cannot know");
  const auto* sharing = static_cast<const npukit_sharing*>(get ? get("sharing") : nullptr);
  if (!sharing) return void(session.Accepted({NPUKIT_DECLINED, "the driver has no extension \"sharing\""}, ""));
  const Bytes bytes = Pattern(5000, 0);
  npukit_allocation *first, *second;
  void* address;
  int32_t descriptor;
  ExpectCode(NPUKIT_OK, sharing->allocate_shared(0, bytes.size(), &descriptor, &first, &address), "allocate_shared");
  CALL(copy_to_device, session.stream.get(), first, 0, bytes.data(), bytes.size(), 0);
  CALL(synchronize_stream, session.stream.get());
  session.driver.deallocate(first);
  ExpectCode(NPUKIT_OK, sharing->open_shared(0, bytes.size(), descriptor, &second, &address), "open_shared");
  close(descriptor);
  const std::shared_ptr<npukit_allocation> opened(second, session.driver.deallocate);
  ExpectBytes(session.Download(second, bytes.size()), bytes, "open_shared");
}

// `copy` moves `size` bytes from `from` in the source, which is its second argument, to `to` in the target, which it
// gives.
template <class Copy>
void CheckRanges(const char* call, const Copy& copy) {
  for (const uint64_t size : {1, 3, 64, 4099, 1 << 20}) {
    for (const auto& [to, from] : {std::pair<uint64_t, uint64_t>{0, 0}, {1, 130}, {256, 7}}) {
      const Bytes source = Pattern(size + 512, 3);
      Bytes target = Pattern(size + 512, 4);
      const Bytes actual = copy(target, source, to, from, size);
      std::copy_n(source.begin() + from, size, target.begin() + to);
      ExpectBytes(actual, target,
                  call + (" of " + to_string(size)) + " bytes from offset " + to_string(from) + " to " + to_string(to));
    }
  }
}

void ToDevice(Session& session) {
  CheckRanges("copy_to_device",
              [&](const Bytes& target, const Bytes& source, uint64_t to, uint64_t from, uint64_t size) {
                const auto allocation = session.Upload(target);
                CALL(copy_to_device, session.stream.get(), allocation.get(), to, &source[from], size, 0);
                return session.Download(allocation.get(), target.size());
              });
}

void ToHost(Session& session) {
  CheckRanges("copy_to_host", [&](Bytes target, const Bytes& source, uint64_t to, uint64_t from, uint64_t size) {
    const auto allocation = session.Upload(source);
    CALL(copy_to_host, session.stream.get(), &target[to], allocation.get(), from, size);
    CALL(synchronize_stream, session.stream.get());
    return target;
  });
}

void OnDevice(Session& session) {
  CheckRanges("copy_on_device",
              [&](const Bytes& target, const Bytes& source, uint64_t to, uint64_t from, uint64_t size) {
                const auto one = session.Upload(target), other = session.Upload(source);
                CALL(copy_on_device, session.stream.get(), one.get(), to, other.get(), from, size);
                return session.Download(one.get(), target.size());
              });
  CheckRanges("copy_on_device within an allocation", [&](Bytes both, const Bytes& source, uint64_t to, uint64_t from,
                                                         uint64_t size) {
    both.insert(both.end(), source.begin(), source.end());
    const auto allocation = session.Upload(both);
    CALL(copy_on_device, session.stream.get(), allocation.get(), to, allocation.get(), source.size() + from, size);
    return session.Download(allocation.get(), source.size());
  });
}

void BetweenDevices(Session& session) {
  if (session.options.devices < 2) return;
  const Bytes bytes = Pattern(5000, 0);
  const auto source = session.Upload(bytes), target = session.Allocate(bytes.size(), nullptr, 1);
  if (!session.Accepted(
          session.driver.copy_on_device(session.stream.get(), target.get(), 0, source.get(), 0, bytes.size()),
          "copy_on_device"))
    return;
  CALL(synchronize_stream, session.stream.get());
  ExpectBytes(session.Download(target.get(), bytes.size(), 1), bytes, "a copy to the second device");
}

void OutOfMemory(Session& session) {
  npukit_allocation* allocation;
  void* address;
  ExpectCode(NPUKIT_OUT_OF_MEMORY, session.driver.allocate(0, uint64_t{1} << 60, &allocation, &address),
             "allocate of 2^60 bytes");
  ExpectCode(NPUKIT_OUT_OF_MEMORY, session.driver.allocate_pinned(uint64_t{1} << 60, &address),
             "allocate_pinned of 2^60 bytes");
  Allocations(session);
}

void BadRanges(Session& session) {
  const npukit_driver& driver = session.driver;
  npukit_stream* stream = session.stream.get();
  Bytes host(8);
  const auto one = session.Upload(Pattern(4096, 0)), other = session.Upload(Pattern(4096, 1));
  for (const uint64_t offset : {uint64_t{4092}, uint64_t{4097}, UINT64_MAX - 3}) {
    const std::string range = " of 8 bytes at offset " + to_string(offset) + " of 4096";
    session.options.announce("copies" + range);
    ExpectCode(NPUKIT_INVALID, driver.copy_to_device(stream, one.get(), offset, host.data(), 8, 0),
               "copy_to_device" + range);
    ExpectCode(NPUKIT_INVALID, driver.copy_to_host(stream, host.data(), one.get(), offset, 8), "copy_to_host" + range);
    ExpectCode(NPUKIT_INVALID, driver.copy_on_device(stream, one.get(), offset, other.get(), 0, 8),
               "copy_on_device" + range);
    ExpectCode(NPUKIT_INVALID, driver.copy_on_device(stream, one.get(), 0, other.get(), offset, 8),
               "copy_on_device" + range);
  }
  ExpectBytes(session.Download(one.get(), 4096), Pattern(4096, 0), "copies that were refused");
}

}  // namespace

void AddMemoryChecks(Checks& checks) {
  checks.insert(checks.end(), {{"memory.description", 0, Description},
                               {"memory.allocations", 0, Allocations},
                               {"memory.addresses", 0, Addresses},
                               {"memory.pinned", 0, Pinned},
                               {"memory.sharing", 0, Sharing},
                               {"copies.to_device", 0, ToDevice},
                               {"copies.to_host", 0, ToHost},
                               {"copies.on_device", 0, OnDevice},
                               {"copies.between_devices", 0, BetweenDevices},
                               {"errors.out_of_memory", 0, OutOfMemory},
                               {"errors.bad_ranges", 0, BadRanges}});
}

}  // namespace npukit::conformance

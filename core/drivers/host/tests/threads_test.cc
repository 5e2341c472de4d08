// The pool, and streams and events through the driver's table.
#include <doctest/doctest.h>

#include <algorithm>

#include "core/abi/driver.h"
#include "core/drivers/host/pool.h"

namespace npukit::host {
namespace {

const npukit_driver& Driver() {
  static const npukit_driver& driver = *[] {
    const npukit_options options = {sizeof options, 2, 3, 0};
    uint32_t count;
    REQUIRE(npukit_get_driver()->open(&options, &count).code == NPUKIT_OK);
    std::atexit(npukit_get_driver()->close);
    return npukit_get_driver();
  }();
  return driver;
}

// The handle that a call gives through its last argument.
template <class Handle, class Call, class... Args>
Handle Made(Call call, Args... args) {
  Handle handle{};
  REQUIRE(call(args..., &handle).code == NPUKIT_OK);
  return handle;
}

struct Fixture {
  Fixture() {
    void* address;
    d.allocate(0, kSize, &memory, &address);
  }
  ~Fixture() {
    for (npukit_stream* stream : {first, second}) d.synchronize_stream(stream), d.destroy_stream(stream);
    for (npukit_event* event : {gate, mark}) d.destroy_event(event);
    d.deallocate(memory);
  }
  bool Idle(npukit_stream* stream) const { return Made<int32_t>(d.query_stream, stream); }

  static constexpr uint64_t kSize = 4 << 20;
  const npukit_driver& d = Driver();
  npukit_stream *first = Made<npukit_stream*>(d.create_stream, 0, 0),
                *second = Made<npukit_stream*>(d.create_stream, 1, 0);
  npukit_event *gate = Made<npukit_event*>(d.create_event, 0), *mark = Made<npukit_event*>(d.create_event, 0);
  npukit_allocation* memory;
};

TEST_CASE("the pool runs each chunk once, for several callers at a time") {
  Pool pool(4);
  std::vector<int> counts[3];
  std::vector<std::thread> callers;
  for (auto& count : counts) {
    count.resize(50);
    callers.emplace_back([&] {
      for (int round = 0; round < 300; ++round) pool.Run(50, [&](int64_t i) { ++count[i]; });
    });
  }
  for (std::thread& caller : callers) caller.join();
  for (const auto& count : counts) CHECK(std::ranges::count(count, 300) == 50);
  CHECK_THROWS_WITH(pool.Run(50,
                             [](int64_t i) {
                               if (i == 31) throw std::runtime_error("chunk 31");
                             }),
                    "chunk 31");
}

TEST_CASE_FIXTURE(Fixture, "streams wait for the host and for each other") {
  int sent = 42, received = 0;
  d.arm_event(gate);
  d.wait_event(first, gate);
  d.copy_to_device(first, memory, 64, &sent, sizeof sent, 0);
  sent = -1;  // It has been read.
  d.record_event(first, mark);
  d.wait_event(second, mark);
  d.copy_to_host(second, &received, memory, 64, sizeof received);
  CHECK((!Idle(first) && !Idle(second) && !Made<int32_t>(d.query_event, mark)));
  std::thread([&] { d.signal_event(gate); }).join();
  d.synchronize_stream(second);
  CHECK(received == 42);
  CHECK((Idle(first) && Idle(second) && Made<int32_t>(d.query_event, mark)));
  CHECK(Made<uint64_t>(d.event_time, mark) >= Made<uint64_t>(d.event_time, gate));
}

TEST_CASE_FIXTURE(Fixture, "a stream keeps its order under more work than its queue holds") {
  std::vector<int> sent(kSize / 8, 5), received(sent.size());
  for (int i = 0; i < 10000; ++i) {
    if (i % 1000 == 0) d.copy_on_device(first, memory, kSize / 2, memory, 0, kSize / 2);
    d.copy_to_device(first, memory, 0, &i, sizeof i, 0);
  }
  d.copy_to_device(first, memory, 4, sent.data(), kSize / 2 - 4, 0);
  d.copy_to_host(first, received.data(), memory, 0, kSize / 2);
  d.synchronize_stream(first);
  sent[0] = 9999;
  CHECK(received == sent);
}

TEST_CASE_FIXTURE(Fixture, "a bad call is refused with its numbers") {
  int value = 0;
  const npukit_status status = d.copy_to_host(first, &value, memory, kSize - 2, 4);
  CHECK(status.code == NPUKIT_INVALID);
  CHECK(std::string(status.message) == "4 bytes at offset 4194302 leave an allocation of 4194304");
  npukit_allocation* allocation;
  void* address;
  CHECK(d.allocate(0, uint64_t{1} << 60, &allocation, &address).code == NPUKIT_OUT_OF_MEMORY);
  CHECK(d.allocate(2, 64, &allocation, &address).code == NPUKIT_INVALID);
}

}  // namespace
}  // namespace npukit::host

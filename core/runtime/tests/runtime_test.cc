#include <doctest/doctest.h>

#include <random>
#include <thread>

#include "core/runtime/device.h"
#include "core/runtime/driver_library.h"
#include "core/runtime/pinned_allocator.h"
#include "core/vm/builder.h"

namespace npukit::runtime {
namespace {

using doctest::Contains;
using namespace std::chrono_literals;

constexpr uint64_t kMiB = 1 << 20;

// Two small devices whose memory the host cannot touch, and whose streams are late.
Device& Npu(int index = 0) {
  static const bool started = [] {
    SetSettingsSource([] {
      return Settings{std::getenv("HOST_DRIVER"),
                      2,
                      2,
                      {},
                      false,
                      false,
                      false,
                      false,
                      {"test", 64 * kMiB, vm::Bit(NPUKIT_FLOAT64), {}, false, 1e-4}};
    });
    Start();
    return std::atexit(Shutdown) == 0;
  }();
  REQUIRE(started);
  return GetDevice(index);
}

int64_t Current(MemoryStats::Kind kind) { return Npu().allocator.stats().stats[kind][MemoryStats::kAll].current; }

using Owned = std::unique_ptr<Block, decltype(&CachingAllocator::Free)>;

Owned Allocate(uint64_t size, Stream& stream = Npu().stream(0)) {
  return {stream.device.allocator.Allocate(size, stream), CachingAllocator::Free};
}

// Adds 1 to the first element of a block, if that is below `limit`.
void Increment(Stream& stream, const Block& block, int64_t limit = INT64_MAX, vm::DType dtype = NPUKIT_INT64) {
  vm::Builder code;
  const vm::Value x = code.Load({0, 0, dtype});
  code.Store({0, 0, dtype, NPUKIT_ROW, {}, code.CheckIndex(x, code.Cast(limit, NPUKIT_INT64), false)}, x + 1);
  const int64_t map = 0;
  const npukit_buffer buffer = {block.segment->allocation, block.offset, 8, NPUKIT_READ | NPUKIT_WRITE, 0};
  stream.device.launcher.Launch(stream, Intern("increment"), code.program(),
                                {sizeof(npukit_launch), 0, 0, 0, nullptr, &map, &buffer, nullptr});
}

void Write(Stream& stream, const Block& block, int64_t value) { stream.CopyToDevice(block.location(), &value, 8); }

int64_t Read(Stream& stream, const Block& block) {
  int64_t value;
  stream.CopyToHost(&value, block.location(), 8, false);
  return value;
}

TEST_CASE("a driver is checked when it is loaded") {
  const auto load = [](const char* alteration) {
    setenv("ALTERATION", alteration, 1);
    return LoadDriver(std::getenv("ALTERED_DRIVER"));
  };
  CHECK(TierOf(load("none")) == 2);
  CHECK(TierOf(load("short")) == 0);
  CHECK_THROWS_WITH(load("too-new"), Contains("is too new: it has ABI version 2, and this npukit knows up to 1"));
  CHECK_THROWS_WITH(load("incomplete"), Contains("lacks allocate, launch_program."));
  CHECK_THROWS_WITH(LoadDriver("libm.so.6"), Contains("libm.so.6 is no driver"));
  CHECK_THROWS_WITH(LoadDriver("/no/such.so"), Contains("/no/such.so cannot be loaded"));
}

TEST_CASE("blocks never overlap, and merge back into whole segments") {
  std::mt19937 random(0);
  std::vector<Owned> blocks;
  for (int step = 0; step < 4000; ++step) {
    if (blocks.size() > 12 || (!blocks.empty() && random() % 2)) {
      blocks.erase(blocks.begin() + random() % blocks.size());
      continue;
    }
    const uint64_t size = 1 + random() % (uint64_t{1} << random() % 22);
    Owned block = Allocate(size, Npu().stream(random() % 8 == 0));
    const auto overlaps = [&](const Owned& other) {
      return other->address() < block->address() + size && block->address() < other->address() + other->requested;
    };
    REQUIRE((std::ranges::none_of(blocks, overlaps) && block->offset % 512 == 0 &&
             Npu().allocator.Find(block->address() + size - 1) == block.get()));
    blocks.push_back(std::move(block));
  }
  blocks.clear();
  Npu().allocator.EmptyCache();
  for (int kind = 0; kind < MemoryStats::kKindCount; ++kind) CHECK(Current(MemoryStats::Kind(kind)) == 0);
}

TEST_CASE("the cache is emptied before memory runs out") {
  Allocate(40 * kMiB);
  CHECK(Current(MemoryStats::kReservedBytes) == 40 * kMiB);
  const Owned most = Allocate(60 * kMiB), rest = Allocate(3 * kMiB);
  CHECK_THROWS_WITH(
      Allocate(2 * kMiB),
      Contains("Tried to allocate 2.00 MiB. npu:0 has a total capacity of 64.00 MiB of which 1.00 MiB is free"));
}

TEST_CASE("a block that another stream uses is not reused before that is done") {
  Npu().allocator.EmptyCache();
  Stream& other = Npu().NextPooledStream(false);
  Owned block = Allocate(kMiB);
  const std::byte* address = block->address();
  other.Sleep(300ms);
  Npu().allocator.RecordStream(*block, other);
  block.reset();
  CHECK(Allocate(kMiB)->address() != address);
  CHECK(Current(MemoryStats::kActiveBytes) == kMiB);
  other.Synchronize();
  Allocate(1);
  CHECK(Current(MemoryStats::kActiveBytes) == 0);
}

TEST_CASE("pinned memory outlives a queued copy") {
  Stream& stream = Npu().stream(0);
  const Owned block = Allocate(8);
  auto* source = static_cast<int64_t*>(Pinned().Allocate(8));
  *source = 17;
  stream.Sleep(300ms);
  stream.CopyToDevice(block->location(), source, 8);
  PinnedAllocator::Free(source);
  void* next = Pinned().Allocate(8);
  CHECK(next != source);
  PinnedAllocator::Free(next);
  CHECK(Read(stream, *block) == 17);
  Pinned().EmptyCache();
  CHECK(Pinned().stats().allocated_bytes.current == 0);
}

TEST_CASE("a fault names its op once, and the device goes on") {
  Stream& stream = Npu().stream(0);
  const Owned block = Allocate(8);
  Write(stream, *block, 3);
  Increment(stream, *block, 3);
  CHECK_THROWS_WITH(stream.Synchronize(),
                    Contains("increment on npu:0: index 3 is out of range for a dimension of size 3."));
  Increment(stream, *block);
  CHECK(Read(stream, *block) == 4);
  CHECK_THROWS_WITH_AS(Increment(stream, *block, 9, NPUKIT_FLOAT64), "npu:0 has no float64", Declined);
}

TEST_CASE("threads share devices, streams and caches") {
  std::vector<std::thread> threads;
  int64_t results[4];
  for (int i = 0; i < 4; ++i) {
    threads.emplace_back([&, &first = Npu(i % 2).NextPooledStream(i < 2), &second = Npu(i % 2).stream(0), i] {
      const Owned block = Allocate(8, first);
      Write(first, *block, 0);
      for (int round = 0; round < 100; ++round) {
        Allocate(1 + round * 999, first);
        Increment(first, *block, 1000 + round % 7);
        second.Wait(first);
        Increment(second, *block);
        first.Wait(second);
      }
      results[i] = Read(first, *block);
    });
  }
  for (std::thread& thread : threads) thread.join();
  CHECK(std::ranges::count(results, 200) == 4);
}

TEST_CASE("a bounded cache keeps what was used last") {
  BoundedCache<int> cache(2);
  int made = 0;
  const auto get = [&](const char* key) { return *cache.Get(key, [&] { return std::make_shared<int>(++made); }); };
  CHECK(std::vector{get("a"), get("b"), get("a"), get("c"), get("a"), get("b")} == std::vector{1, 2, 1, 3, 1, 4});
  CHECK(cache.size() == 2);
}

}  // namespace
}  // namespace npukit::runtime

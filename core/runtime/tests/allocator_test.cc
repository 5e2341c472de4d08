#include <doctest/doctest.h>

#include <random>

#include "core/runtime/memory/copies.h"
#include "core/runtime/memory/pinned_allocator.h"
#include "core/runtime/tests/fixture.h"

namespace npukit::runtime {
namespace {

using namespace std::chrono_literals;

int64_t Current(MemoryStats::Kind kind) { return AllocatorOf(Npu()).stats().stats[kind][MemoryStats::kAll].current; }

bool Overlap(const Block& a, const Block& b) {
  return a.address() < b.address() + b.requested && b.address() < a.address() + a.requested;
}

TEST_CASE("blocks never overlap, and merge back into whole segments") {
  std::mt19937 random(0);
  std::vector<OwnedBlock> blocks;
  for (int step = 0; step < 4000; ++step) {
    if (blocks.size() > 12 || (!blocks.empty() && random() % 2)) {
      blocks.erase(blocks.begin() + int(random() % blocks.size()));
      continue;
    }
    const uint64_t largest = uint64_t{1} << random() % 22;
    const uint64_t size = 1 + random() % largest;
    OwnedBlock block = Allocate(size, Npu().stream(random() % 8 == 0 ? 1 : 0));
    REQUIRE(std::ranges::none_of(blocks, [&](const OwnedBlock& other) { return Overlap(*block, *other); }));
    REQUIRE(block->offset % 512 == 0);
    REQUIRE(AllocatorOf(Npu()).Find(block->address() + size - 1) == block.get());
    blocks.push_back(std::move(block));
  }
  blocks.clear();
  AllocatorOf(Npu()).EmptyCache();
  for (int kind = 0; kind < MemoryStats::kKindCount; ++kind) {
    CHECK(Current(MemoryStats::Kind(kind)) == 0);
  }
}

TEST_CASE("the cache is emptied before memory runs out") {
  AllocatorOf(Npu()).EmptyCache();
  Allocate(40 * kMiB);
  CHECK(Current(MemoryStats::kReservedBytes) == 40 * kMiB);
  const OwnedBlock most = Allocate(60 * kMiB);
  const OwnedBlock rest = Allocate(3 * kMiB);
  CHECK_THROWS_WITH(
      Allocate(2 * kMiB),
      doctest::Contains(
          "Tried to allocate 2.00 MiB. npu:0 has a total capacity of 64.00 MiB of which 1.00 MiB is free"));
}

TEST_CASE("a block that another stream uses is not reused before that is done") {
  AllocatorOf(Npu()).EmptyCache();
  Stream& other = Npu().NextPooledStream(false);
  OwnedBlock block = Allocate(kMiB);
  const std::byte* address = block->address();
  other.Sleep(300ms);
  AllocatorOf(Npu()).RecordStream(*block, other);
  block.reset();
  CHECK(Allocate(kMiB)->address() != address);
  CHECK(Current(MemoryStats::kActiveBytes) == kMiB);
  other.Synchronize();
  Allocate(1);
  CHECK(Current(MemoryStats::kActiveBytes) == 0);
}

TEST_CASE("pinned memory outlives a queued copy") {
  Stream& stream = Npu().stream(0);
  const OwnedBlock block = Allocate(8);
  auto* source = static_cast<int64_t*>(Pinned().Allocate(8));
  *source = 17;
  stream.Sleep(300ms);
  CopyToDevice(stream, block->location(), source, 8);
  PinnedAllocator::Free(source);
  void* next = Pinned().Allocate(8);
  CHECK(next != source);
  PinnedAllocator::Free(next);
  CHECK(Read(stream, *block) == 17);
  Pinned().EmptyCache();
  CHECK(Pinned().stats().allocated_bytes.current == 0);
}

}  // namespace
}  // namespace npukit::runtime

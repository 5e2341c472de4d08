#include "core/runtime/graph/graph.h"

#include <doctest/doctest.h>

#include "core/runtime/launch/launch.h"
#include "core/runtime/memory/copies.h"
#include "core/runtime/tests/fixture.h"
#include "core/vm/builder.h"

namespace npukit::runtime {
namespace {

using doctest::Contains;

// Stores the launch's one scalar.
void StoreScalar(Stream& stream, const Block& block, int64_t value, std::span<const RandomTag> tags = {}) {
  vm::Builder code;
  code.Store({0, 0, NPUKIT_INT64}, code.Argument(0, NPUKIT_INT64));
  const int64_t map = 0;
  const npukit_buffer buffer = block.location().Buffer(sizeof value, NPUKIT_WRITE);
  const npukit_scalar scalar = {.i = value};
  const npukit_launch launch = {sizeof launch, 0, 0, 0, nullptr, &map, &buffer, &scalar};
  LaunchProgram(stream, {&Intern("store")}, code.program(), launch, tags);
}

void StoreRandom(Stream& stream, const Block& block, RandomTag::Part part, const RandomState& state) {
  const RandomTag tag = {0, part, state};
  StoreScalar(stream, block, tag.Number(), {&tag, 1});
}

TEST_CASE("a replay changes the scalars that are tagged, and no others") {
  Stream& stream = Npu().stream(1);
  const OwnedBlock seed = Allocate(8, stream);
  const OwnedBlock offset = Allocate(8, stream);
  const OwnedBlock plain = Allocate(8, stream);
  const auto source = std::make_shared<RandomSource>();
  const RandomState state = {0, 8, source};
  Graph graph(stream, Graph::NewPool());
  StoreRandom(stream, *seed, RandomTag::kSeed, state);
  StoreRandom(stream, *offset, RandomTag::kOffset, state);
  StoreScalar(stream, *plain, 8);
  graph.End();
  for (const int64_t start : {100, 200}) {
    source->set_state({-start, start});
    graph.Replay(stream);
    CHECK(Read(stream, *seed) == -start);
    CHECK(Read(stream, *offset) == start + 8);
    CHECK(Read(stream, *plain) == 8);
  }
}

TEST_CASE("a replay inside a capture passes its tags on") {
  Stream& stream = Npu().stream(1);
  const OwnedBlock first = Allocate(8, stream);
  const OwnedBlock second = Allocate(8, stream);
  const OwnedBlock offset = Allocate(8, stream);
  const auto inner_source = std::make_shared<RandomSource>();
  const auto outer_source = std::make_shared<RandomSource>();
  Graph inner(stream, Graph::NewPool());
  StoreRandom(stream, *offset, RandomTag::kOffset, {0, 1, inner_source});
  inner.End();

  Graph outer(stream, Graph::NewPool());
  for (const auto& [block, used] : {std::pair{first.get(), 10}, std::pair{second.get(), 20}}) {
    inner_source->set_state({0, used, outer_source});
    inner.Replay(stream);
    CopyOnDevice(stream, block->location(), offset->location(), 8);
  }
  outer.End();
  outer_source->set_state({0, 300});
  outer.Replay(stream);
  CHECK(Read(stream, *first) == 311);
  CHECK(Read(stream, *second) == 321);
}

TEST_CASE("a stream that waits for captured work joins the capture") {
  Stream& stream = Npu().stream(1);
  Stream& other = Npu().stream(2);
  const OwnedBlock block = Allocate(8, stream);
  Write(stream, *block, 0);
  Graph graph(stream, Graph::NewPool());
  Increment(stream, *block);
  other.Wait(stream);
  Increment(other, *block);
  CHECK(Allocate(8, other)->segment->graph_pool == graph.pool);
  graph.End();
  CHECK(Allocate(8, other)->segment->graph_pool == 0);
  CHECK(Read(stream, *block) == 0);
  graph.Replay(stream);
  CHECK(Read(stream, *block) == 2);
}

TEST_CASE("a graph refuses the commands that it could not repeat") {
  Stream& stream = Npu().stream(1);
  const OwnedBlock block = Allocate(8, stream);
  const OwnedBlock far = Allocate(8, Npu(1).stream(0));
  const std::function<void()> run = [] { FAIL("It ran."); };
  const Command fallback = {.op = {&Intern("host work")}, .action = HostFallback{&run}};
  Graph graph(stream, Graph::NewPool());
  CHECK_THROWS_WITH(Write(stream, *block, 1), Contains("A copy from memory that is not pinned is not permitted"));
  CHECK_THROWS_WITH(Read(stream, *block), Contains("A wait for the device (a copy to the host) is not permitted"));
  CHECK_THROWS_WITH(CopyOnDevice(stream, far->location(), block->location(), 8), Contains("A copy between devices"));
  CHECK_THROWS_WITH(stream.Submit(fallback), Contains("host work is not permitted while stream 1 of npu:0"));
  CHECK(graph.Print().empty());
}

}  // namespace
}  // namespace npukit::runtime

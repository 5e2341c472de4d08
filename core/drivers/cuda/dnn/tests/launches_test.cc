// One plan on several streams, behind an event, and in a graph. Attention with dropout has a kernel of the driver's,
// one of cuDNN's, scalars and a workspace.
#include <thread>

#include "core/drivers/cuda/dnn/tests/attended.h"
#include "core/drivers/cuda/tests/doubles/hooks.h"

namespace npukit::conformance {
namespace {

struct Dropout : Fixture {
  Dropout() { REQUIRE_MESSAGE(planned.code == NPUKIT_OK, planned.message); }

  static Attention WithDropout(Case& c) {
    Attention attention(c, NPUKIT_BFLOAT16, {1, 2, 2, 8, 16, 8, 8});
    attention.attributes.dropout = 0.5;
    return attention;
  }

  std::unique_ptr<Operands> NewOperands(int64_t offset) const {
    return std::make_unique<Operands>(session, planned, attention.ForwardRequest(offset), attention.ForwardOperands());
  }

  npukit_status Launch(npukit_stream* stream, const Operands& operands) const {
    return session.driver.launch_kernel(stream, planned.plan.get(), &operands.launch);
  }

  // What a launch gives by itself.
  Bytes Alone(int64_t offset) const {
    const auto operands = NewOperands(offset);
    ExpectCode(NPUKIT_OK, Launch(session.stream.get(), *operands), "launch_kernel");
    return operands->guarded[0].Read("out");
  }

  Case c = NewCase();
  const Attention attention = WithDropout(c);
  Planned planned = attention.PlanForward();
};

TEST_CASE_FIXTURE(Dropout, "several threads run one plan on their own streams") {
  constexpr int kThreads = 4;
  constexpr int kLaunches = 50;
  std::vector<std::unique_ptr<Operands>> operands;
  std::vector<std::shared_ptr<npukit_stream>> streams;
  for (int i = 0; i < kThreads; ++i) {
    operands.push_back(NewOperands(4 * i));
    streams.push_back(session.NewStream());
  }
  CALL(synchronize_stream, session.stream.get());
  std::atomic<int> failures = 0;
  std::vector<std::jthread> threads;
  threads.reserve(kThreads);
  for (int i = 0; i < kThreads; ++i) {
    threads.emplace_back([&, i] {
      for (int launch = 0; launch < kLaunches; ++launch) {
        failures += Launch(streams[i].get(), *operands[i]).code != NPUKIT_OK ? 1 : 0;
      }
    });
  }
  threads.clear();
  CHECK(failures == 0);
  for (int i = 0; i < kThreads; ++i) {
    CALL(synchronize_stream, streams[i].get());
    CHECK(operands[i]->guarded[0].Read("out") == Alone(4 * i));
  }
  CHECK(Alone(0) != Alone(4));
}

TEST_CASE_FIXTURE(Dropout, "a launch that waits for the host outlives its arguments and its plan") {
  const Bytes expected = Alone(8);
  const auto operands = NewOperands(8);
  const auto gate = session.NewEvent();
  CALL(arm_event, gate.get());
  CALL(wait_event, session.stream.get(), gate.get());
  ExpectCode(NPUKIT_OK, Launch(session.stream.get(), *operands), "launch_kernel");
  std::ranges::fill(operands->buffers, npukit_buffer{});
  std::ranges::fill(operands->scalars, npukit_scalar{});
  planned.plan.reset();
  CALL(signal_event, gate.get());
  CHECK(operands->guarded[0].Read("out") == expected);
}

TEST_CASE_FIXTURE(Dropout, "a graph replays a plan, and takes new buffers and a new offset") {
  const auto& graphs = session.Require<npukit_graphs>("graphs");
  const auto first = NewOperands(0);
  const auto second = NewOperands(4);
  npukit_command command = {NPUKIT_COMMAND_KERNEL, 0, nullptr, planned.plan.get(), &first->launch};
  npukit_graph* created = nullptr;
  CALL_IN(graphs, create_graph, 0, &command, 1, &created);
  const std::shared_ptr<npukit_graph> graph(created, graphs.destroy_graph);
  CHECK(first->guarded[0].Read("out") == attention.out.bytes);
  CALL_IN(graphs, launch_graph, session.stream.get(), created);
  CHECK(first->guarded[0].Read("out") == Alone(0));

  command.launch = &second->launch;
  const uint32_t changed = 0;
  CALL_IN(graphs, update_graph, created, &command, &changed, 1);
  CALL_IN(graphs, launch_graph, session.stream.get(), created);
  CHECK(second->guarded[0].Read("out") == Alone(4));
}

TEST_CASE_FIXTURE(Dropout, "a launch neither allocates nor waits" * doctest::test_suite("doubles")) {
  const auto count = [] {
    uint64_t total = 0;
    for (const char* call : {"cuMemAlloc_v2", "cuModuleLoadData", "cuStreamSynchronize", "cuEventSynchronize"}) {
      total += cuda::doubles::CountCalls(call);
    }
    return total;
  };
  const auto operands = NewOperands(0);
  const uint64_t before = count();
  ExpectCode(NPUKIT_OK, Launch(session.stream.get(), *operands), "launch_kernel");
  CHECK(count() == before);
  CALL(synchronize_stream, session.stream.get());
}

TEST_CASE_FIXTURE(Dropout, "a bad buffer fails the launch before anything is queued" * doctest::test_suite("doubles")) {
  const auto operands = NewOperands(0);
  SUBCASE("a small workspace") { --operands->launch.workspace.extent; }
  SUBCASE("a small operand") { --operands->buffers[2].extent; }
  SUBCASE("an operand beyond its allocation") { operands->buffers[4].offset += 1 << 20; }
  const uint64_t before = OwnKernelCount();
  CHECK(Launch(session.stream.get(), *operands).code == NPUKIT_INVALID);
  CHECK(OwnKernelCount() == before);
}

}  // namespace
}  // namespace npukit::conformance

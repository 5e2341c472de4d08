// The conformance suite on each instruction set, and what the host driver promises beyond it.
#include "core/conformance/checks.h"
#include "core/conformance/operands.h"
#include "core/conformance/trials.h"
#include "core/drivers/host/run_program.h"
#include "core/drivers/host/tests/harness.h"

namespace npukit::host {
namespace {

using namespace conformance;

#if defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__)
constexpr int64_t kLargestCube = 256;  // An instrumented product is tens of times as slow.
#else
constexpr int64_t kLargestCube = 1024;
#endif

void Conform(bool random) {
  const char* given = std::getenv("TEST_PROGRAMS");
  const Options options = {.devices = 2,
                           .guard = 0,
                           .ulps = 8,
                           .random_programs = given ? std::atoi(given) : 600,
                           .largest_cube = kLargestCube};
  OnEachInstructionSet([&] {
    for (const Check& check : AllChecks()) {
      // These two need the table that is not altered, and a process of their own.
      if (check.name.starts_with("random.") != random || check.name == "memory.sharing" || check.name == "exit.close")
        continue;
      const Verdict verdict = Run(check, Driver(), options);
      CHECK_MESSAGE(verdict.outcome == "passed", check.name << ": " << verdict.text);
      CHECK_MESSAGE((check.tier != 1 || verdict.text.empty()), check.name << " was declined in part: " << verdict.text);
    }
  });
}

TEST_CASE("conformance" * doctest::test_suite("conformance")) { Conform(false); }
TEST_CASE("random programs" * doctest::test_suite("random")) { Conform(true); }

TEST_CASE("the conformance suite checks every named kernel") {
  for (const kernels::Schema* schema : kernels::kSchemas) {
    const std::string name = NameOf(*schema);
    const auto count = [&](const char* group) { return std::ranges::count(AllChecks(), group + name, &Check::name); };
    CHECK_MESSAGE(count("kernels.") + count("additions.") == 1, "there is no check of " << name);
  }
}

Trial::Memory RunOn(int threads, const Trial& trial) {
  Trial::Memory memory = trial.memory;
  std::vector<npukit_allocation> allocations;
  for (auto& buffer : memory) allocations.push_back({buffer.data(), buffer.size()});
  std::vector<npukit_buffer> buffers = trial.buffers;
  for (size_t i = 0; i < buffers.size(); ++i) buffers[i].allocation = &allocations[i];
  npukit_launch launch = trial.launch();
  launch.buffers = buffers.data();
  Pool pool(threads);
  RunProgram(pool, ScheduledProgram(trial.code.program()), launch);
  return memory;
}

TEST_CASE("sums and variances of long rows are accurate, and the same on any number of threads") {
  Random random(4);
  for (const Numbers& strides : {Numbers{300000, 1}, Numbers{1, 3}}) {
    Trial t({3}, {300000});
    std::vector<double> values(900000);
    for (double& value : values) value = std::normal_distribution(100.0, 1.0)(random);
    const Value x = t.code.Load(t.AddInput(NPUKIT_FLOAT32, values, strides));
    t.code.Store(t.AddBuffer(NPUKIT_FLOAT32, 3, {1, 0}), t.code.Reduce(NPUKIT_SUM, x));
    t.code.Store(t.AddBuffer(NPUKIT_FLOAT32, 3, {1, 0}), t.code.Welford(x));
    OnEachInstructionSet([&] {
      Session session(Driver(), {});
      CheckTrial(session, t, {4});
      CHECK(RunOn(1, t) == RunOn(5, t));
    });
  }
}

TEST_CASE("a request that is wrong is refused with its numbers") {
  Session session(Driver(), {});
  Case c(session, 0);
  Array a = c.New(NPUKIT_FLOAT32, {1, 2, 3}), whole = c.New(NPUKIT_INT32, {1, 2, 2});
  CHECK(!c.Run<kernels::Matmul>({.out = &whole, .a = &whole, .b = &whole}));
  CHECK(session.refusal == "the inputs must be floats of one dtype");
  CHECK_THROWS_WITH((c.Run<kernels::Matmul>({.out = &a, .a = &a, .b = &a})),
                    doctest::Contains("operand 2 is [1, 2, 3], not [1, 3, 3]"));
  int value = 0;
  const npukit_status status = Driver().copy_to_host(session.stream.get(), &value, session.Allocate(64).get(), 62, 4);
  CHECK(std::string(status.message) == "4 bytes at offset 62 leave an allocation of 64");
  npukit_stream* stream;
  CHECK(Driver().create_stream(2, 0, &stream).code == NPUKIT_INVALID);
}

}  // namespace
}  // namespace npukit::host

#include "core/vm/facts.h"

#include <doctest/doctest.h>

#include <functional>
#include <random>

#include "core/vm/trial.h"

namespace npukit::vm {
namespace {

// The facts of what `write` builds, as the names of those that hold.
std::string FlagsOf(const std::function<void(Builder&)>& write) {
  Builder code;
  write(code);
  REQUIRE(Verify(code.program()) == "");
  const ProgramFacts facts(code.program());
  const std::pair<bool, const char*> flags[] = {
      {facts.uses_elements, "elements"},      {facts.has_scans, "scans"},          {facts.has_atomics, "atomics"},
      {facts.has_gathers, "gathers"},         {facts.has_scatters, "scatters"},    {facts.may_fault, "faults"},
      {facts.writes_may_collide, "collides"}, {facts.write_order_matters, "order"}};
  std::string names;
  for (const auto& [holds, name] : flags) {
    if (holds) {
      names += names.empty() ? "" : " ";
      names += name;
    }
  }
  return names;
}

constexpr Access kRows = {0, 0, NPUKIT_FLOAT32};
constexpr Access kElements = {0, 0, NPUKIT_FLOAT32, NPUKIT_ELEMENT};
constexpr Access kIndices = {1, 0, NPUKIT_INT64};

Access Indexed(Builder& b) { return {0, 0, NPUKIT_FLOAT32, NPUKIT_ROW, b.Load(kIndices)}; }
Access Predicated(Builder& b) { return {0, 0, NPUKIT_FLOAT32, NPUKIT_ROW, {}, b.Load(kIndices) > 0}; }

TEST_CASE("each flag follows from its instructions") {
  CHECK(FlagsOf([](Builder& b) { b.Store(kRows, b.Load(kRows) / 3); }) == "");
  CHECK(FlagsOf([](Builder& b) { b.Store(kIndices, b.Load(kIndices) / 3); }) == "faults");
  CHECK(FlagsOf([](Builder& b) { b.Store(kIndices, b.Load(kIndices) % 3); }) == "faults");
  CHECK(FlagsOf([](Builder& b) { b.Assert(b.Load(kRows) > 0, 1); }) == "faults");
  CHECK(FlagsOf([](Builder& b) { b.CheckIndex(b.Load(kIndices), b.Argument(0, NPUKIT_INT64), false); }) == "faults");
  CHECK(FlagsOf([](Builder& b) { b.Load(kElements); }) == "elements");
  CHECK(FlagsOf([](Builder& b) { b.Welford(b.Load(kRows)); }) == "elements");
  CHECK(FlagsOf([](Builder& b) { b.Scan(NPUKIT_SUM, b.Load(kRows)); }) == "elements scans");
  CHECK(FlagsOf([](Builder& b) { b.Load(Indexed(b)); }) == "gathers faults");
  CHECK(FlagsOf([](Builder& b) { b.Store(Predicated(b), 1); }) == "faults");
  CHECK(FlagsOf([](Builder& b) { b.Store(Indexed(b), 1); }) == "scatters faults collides order");
  CHECK(FlagsOf([](Builder& b) { b.Atomic(NPUKIT_SUM, kIndices, 1); }) == "atomics collides");
  CHECK(FlagsOf([](Builder& b) { b.Atomic(NPUKIT_SUM, kRows, 1); }) == "atomics collides order");
  CHECK(FlagsOf([](Builder& b) { b.Atomic(NPUKIT_PRODUCT, kRows, 2); }) == "atomics collides order");
  CHECK(FlagsOf([](Builder& b) { b.Atomic(NPUKIT_LEAST, Indexed(b), 1); }) == "atomics scatters faults collides");
}

TEST_CASE("slots, dtypes and phases") {
  Builder code;
  const Value x = code.Load({0, 0, NPUKIT_BFLOAT16, NPUKIT_ELEMENT}) * code.Argument(1, NPUKIT_FLOAT32);
  const Value total = code.Reduce(NPUKIT_SUM, exp(x - code.Reduce(NPUKIT_GREATEST, x)));
  code.Store({2, 1, NPUKIT_INT8}, code.Index(1, NPUKIT_ROW));
  code.Atomic(NPUKIT_SUM, {3, 1, NPUKIT_FLOAT64}, total);
  const ProgramFacts facts(code.program());
  CHECK(facts.buffer_accesses ==
        decltype(facts.buffer_accesses){NPUKIT_READ, 0, NPUKIT_WRITE, NPUKIT_READ | NPUKIT_WRITE});
  CHECK(facts.buffer_dtypes ==
        decltype(facts.buffer_dtypes){NPUKIT_BFLOAT16, NPUKIT_BOOL, NPUKIT_INT8, NPUKIT_FLOAT64});
  CHECK(facts.scalar_types == decltype(facts.scalar_types){NPUKIT_BOOL, NPUKIT_FLOAT32});
  CHECK(facts.required_dtypes == (Bit(NPUKIT_BFLOAT16) | Bit(NPUKIT_FLOAT32) | Bit(NPUKIT_INT8) | Bit(NPUKIT_FLOAT64)));
  CHECK(facts.dtypes == (facts.required_dtypes | Bit(NPUKIT_INT64) | Bit(NPUKIT_INT32)));
  CHECK(facts.atomic_dtypes == Bit(NPUKIT_FLOAT64));
  CHECK(facts.last_phase == 2);
}

// Each buffer is loaded, stored to, added to or left alone, and some at an offset that may leave it.
void WriteRandomAccesses(Trial& trial, std::mt19937_64& random) {
  const Value offset = trial.code.Load(trial.AddInput(NPUKIT_INT64, {0, 1, double(random() % 4)}, {1}));
  Value sum = trial.code.Cast(1, NPUKIT_INT32);
  for (int i = 0; i < 4; ++i) {
    Access access = trial.AddInput(NPUKIT_INT32, {-7, -7, -7, -7}, {1});
    if (random() % 6 == 0) {
      access.offset = offset;
    }
    switch (random() % 4) {
      case 0: sum = sum - trial.code.Load(access); break;
      case 1: trial.code.Store(access, sum); break;
      case 2: trial.code.Atomic(NPUKIT_SUM, access, sum); break;
      default: break;
    }
  }
}

TEST_CASE("the interpreter writes just the buffers that the facts say, and faults only if they allow it") {
  int faults = 0;
  for (int seed = 0; seed < 300; ++seed) {
    INFO("seed " << seed);
    std::mt19937_64 random(seed);
    Trial trial({3});
    WriteRandomAccesses(trial, random);
    const ProgramFacts facts(trial.code.program());
    const auto [memory, fault] = trial.Reference();
    for (size_t buffer = 0; buffer < memory.size(); ++buffer) {
      const bool was_written = memory[buffer] != trial.memory[buffer];
      CHECK(was_written == bool(facts.buffer_accesses[buffer] & NPUKIT_WRITE));
    }
    if (fault.kind != NPUKIT_NO_FAULT) {
      ++faults;
      CHECK(facts.may_fault);
    }
  }
  CHECK(faults > 0);
}

}  // namespace
}  // namespace npukit::vm

// Generated code, and scatters that threads share.
#include "core/conformance/trials.h"
#include "core/drivers/host/layout.h"
#include "core/drivers/host/tests/harness.h"

namespace npukit::host {
namespace {

using namespace conformance;

std::vector<double> SmallIntegers(size_t count, int limit) {
  Random random(count);
  std::vector<double> values(count);
  for (double& value : values) {
    value = double(random() % limit);
  }
  return values;
}

TEST_CASE("a chain with more live values than the CPU has registers") {
  Trial t({5, 77}, {});
  const Value x = t.code.Load(t.AddInput(NPUKIT_FLOAT32, SmallIntegers(400, 9), {80, 1}));
  std::vector<Value> terms = {x};
  while (terms.size() < 32) {
    terms.push_back(terms.back() + 1);
  }
  Value sum = x;
  for (size_t i = terms.size(); i-- > 1;) {
    sum = vm::fma(terms[i], double(i), sum);
  }
  t.code.Store(t.AddBuffer(NPUKIT_FLOAT32, 385, {77, 1}), sum);
  OnEachInstructionSet([&] {
    Session session(Driver(), {});
    CheckTrial(session, t);
  });
}

TEST_CASE("a chained sum of one term stays in its row") {
  Trial t({2, 40}, {1});
  vm::Access input = t.AddInput(NPUKIT_INT32, SmallIntegers(200, 9), {100, 1, 1});
  input.scope = NPUKIT_ELEMENT;
  const Value sum = t.code.Reduce(NPUKIT_SUM, cast(t.code.Load(input), NPUKIT_FLOAT32));
  vm::Access output = t.AddBuffer(NPUKIT_FLOAT32, 200, {100, 1, 0});
  output.scope = NPUKIT_ROW;
  t.code.Store(output, sum);
  OnEachInstructionSet([&] {
    Session session(Driver(), {});
    CheckTrial(session, t);
  });
}

// sums[plane * plane_stride + index * index_stride + column] += 1, with an index below 4.
std::vector<bool> DimensionsApart(int64_t plane_stride, int64_t index_stride, bool checks) {
  Trial t({3, 5, 8}, {});
  const Value index = t.code.Load(t.AddInput(NPUKIT_INT64, SmallIntegers(5, 4), {0, 1, 0}));
  vm::Access target = t.AddBuffer(NPUKIT_FLOAT32, 999, {plane_stride, 0, 1});
  target.offset = index * index_stride;
  if (checks) {
    target.predicate = t.code.CheckIndex(index, t.code.Constant(NPUKIT_INT64, {.i = 4}), false);
  }
  t.code.Atomic(NPUKIT_SUM, target, 1);
  const ScheduledProgram program(t.code.program());
  const Layout layout(program, t.launch());
  std::vector<bool> are_apart;
  for (const int64_t size : {3, 5, 8}) {
    const auto dimension = int(std::find(layout.sizes, layout.sizes + layout.rank, size) - layout.sizes);
    are_apart.push_back(program.collisions.AreApart(layout, dimension, nullptr));
  }
  return are_apart;
}

TEST_CASE("a scatter is shared only along dimensions whose writes cannot meet") {
  CHECK(DimensionsApart(32, 8, true) == std::vector{true, false, true});
  CHECK(DimensionsApart(32, 8, false) == std::vector{false, false, true});
  CHECK(DimensionsApart(24, 8, true) == std::vector{false, false, true});
  CHECK(DimensionsApart(40, 7, true) == std::vector{true, false, false});
  CHECK(DimensionsApart(0, 0, true) == std::vector{false, false, true});
}

}  // namespace
}  // namespace npukit::host

#include <doctest/doctest.h>

#include <cmath>

#include "core/vm/common_subexpressions.h"
#include "core/vm/contraction.h"
#include "core/vm/dead_code.h"
#include "core/vm/optimizer.h"
#include "core/vm/slots.h"
#include "core/vm/trial.h"

namespace npukit::vm {
namespace {

using Pass = void (*)(const npukit_program&, Builder&);

constexpr Access kFirst = {0, 0, NPUKIT_FLOAT32};
constexpr Access kSecond = {1, 0, NPUKIT_FLOAT32};
constexpr Access kResult = {2, 0, NPUKIT_FLOAT32};

std::string After(Pass pass, const Builder& before) {
  Builder after;
  pass(before.program(), after);
  REQUIRE(Verify(after.program()) == "");
  return Print(after.program());
}

TEST_CASE("equal expressions become one, however deep") {
  Builder b;
  const Value first = exp(b.Load(kFirst) + 1);
  const Value second = exp(b.Load(kFirst) + 1);
  b.Store(kResult, first * second);
  CHECK(After(EliminateCommonSubexpressions, b) ==
        "row     %0 = load.float32 b0[m0]\n"
        "uniform %1 = constant.float32 1\n"
        "row     %2 = add.float32 %0, %1\n"
        "row     %3 = exp.float32 %2\n"
        "row     %4 = mul.float32 %3, %3\n"
        "row     store.float32 b2[m0], %4\n");
}

TEST_CASE("writes, and instructions that differ in any field, stay apart") {
  Builder b;
  const Value x = b.Load(kFirst);
  b.Load(kSecond);
  b.Load({0, 1, NPUKIT_FLOAT32});
  b.Load({0, 0, NPUKIT_FLOAT32, NPUKIT_ELEMENT});
  b.Cast(0.0, NPUKIT_FLOAT32);
  b.Cast(-0.0, NPUKIT_FLOAT32);
  b.Cast(0, NPUKIT_INT32);
  b.Reduce(NPUKIT_LEAST, x);
  b.Reduce(NPUKIT_GREATEST, x);
  b.Atomic(NPUKIT_SUM, kResult, x);
  b.Atomic(NPUKIT_SUM, kResult, x);
  CHECK(After(EliminateCommonSubexpressions, b) == Print(b.program()));
}

TEST_CASE("value numbering follows a program as it grows") {
  Builder b;
  ValueNumbering numbering;
  const Value first = -b.Cast(NAN, NPUKIT_FLOAT32);
  numbering.Update(b.program());
  const Value second = -b.Cast(NAN, NPUKIT_FLOAT32);
  numbering.Update(b.program());
  CHECK(numbering.FirstOf(first.id) == first.id);
  CHECK(numbering.FirstOf(second.id) == first.id);
}

TEST_CASE("dead code goes, but no check does") {
  Builder b;
  exp(b.Load(kFirst));
  const Value index = b.Index(0, NPUKIT_ROW);
  b.CheckIndex(index, index, false);
  b.Assert(b.Argument(0, NPUKIT_BOOL), 5);
  b.Store(kResult, b.Load(kSecond));
  CHECK(After(EliminateDeadCode, b) ==
        "row     %0 = index.int64 m0\n"
        "row     %1 = check_index.bool %0, %0\n"
        "uniform %2 = scalar.bool s0\n"
        "uniform assert.bool %2, 5\n"
        "row     %4 = load.float32 b1[m0]\n"
        "row     store.float32 b2[m0], %4\n");
}

TEST_CASE("a sum absorbs a product on either side") {
  Builder b;
  const Value x = b.Load(kFirst);
  const Value y = b.Load(kSecond);
  const Value product = x * y;
  SUBCASE("left") { b.Store(kResult, product + x); }
  SUBCASE("right") { b.Store(kResult, x + product); }
  SUBCASE("with a dead use") {
    b.Store(kResult, x + product);
    exp(product);
  }
  CHECK(After(ContractMultiplyAdds, b).c_str() == doctest::Contains("%3 = fma.float32 %0, %1, %0\n"));
}

TEST_CASE("a product stays where an FMA would repeat it, or save nothing") {
  Builder b;
  const Value x = b.Load(kFirst);
  SUBCASE("used elsewhere") {
    const Value product = x * x;
    b.Store(kResult, (product + x) / product);
  }
  SUBCASE("used twice by the sum") {
    const Value product = x * x;
    b.Store(kResult, product + product);
  }
  SUBCASE("of a coarser scope") { b.Store(kResult, b.Argument(0, NPUKIT_FLOAT32) * 2 + x); }
  SUBCASE("of integers") {
    const Value whole = cast(x, NPUKIT_INT32);
    b.Store(kResult, whole * whole + whole);
  }
  CHECK(After(ContractMultiplyAdds, b) == Print(b.program()));
}

TEST_CASE("slots are numbered by their first uses") {
  Builder b;
  const Value x = b.Load({7, 5, NPUKIT_FLOAT32});
  const Value scale = b.Argument(9, NPUKIT_FLOAT32);
  b.Index(3, NPUKIT_ROW);
  b.Store({2, 5, NPUKIT_FLOAT32}, x * scale);
  Builder out;
  const SlotOrigins origins = RenumberSlots(b.program(), out);
  CHECK(Print(out.program()) ==
        "row     %0 = load.float32 b0[m0]\n"
        "uniform %1 = scalar.float32 s0\n"
        "row     %2 = index.int64 m1\n"
        "row     %3 = mul.float32 %0, %1\n"
        "row     store.float32 b1[m0], %3\n");
  CHECK(origins.buffers == std::vector{7, 2});
  CHECK(origins.maps == std::vector{5, 3});
  CHECK(origins.scalars == std::vector{9});
}

TEST_CASE("the optimizer counts a product's uses after equal products are merged") {
  Builder b;
  b.Load(kFirst);
  const Value x = b.Load(kSecond);
  const Value shared = x * x + x;
  const Value alone = shared * x + x;
  b.Store(kResult, alone / (x * x));
  Builder out;
  CHECK(Optimize(b.program(), out).buffers == std::vector{1, 2});
  CHECK(Print(out.program()) ==
        "row     %0 = load.float32 b0[m0]\n"
        "row     %1 = mul.float32 %0, %0\n"
        "row     %2 = add.float32 %1, %0\n"
        "row     %3 = fma.float32 %2, %0, %0\n"
        "row     %4 = div.float32 %3, %1\n"
        "row     store.float32 b1[m0], %4\n");
}

TEST_CASE("an optimized program with two phases gives the same numbers") {
  Trial t({2}, {3});
  const Access input = t.AddInput(NPUKIT_FLOAT32, {1, 2, 3, 4, 5, 6}, {3, 1});
  const Value total = t.code.Reduce(NPUKIT_SUM, t.code.Load(input));
  t.code.Store(t.AddBuffer(NPUKIT_FLOAT32, 6, {3, 1}), t.code.Load(input) * 2 + total);
  Builder out;
  Optimize(t.code.program(), out);
  CHECK(out.program().instruction_count == t.code.program().instruction_count - 2);
  CHECK(t.Values(t.Reference(out.program()).first, 1) == std::vector<double>{8, 10, 12, 23, 25, 27});
}

TEST_CASE("a program over the limit may fit once it is optimized") {
  Builder b(Builder::kLargestCapacity);
  for (int i = 0; i < NPUKIT_MAX_INSTRUCTIONS; ++i) {
    b.Load(kFirst);
  }
  b.Store(kResult, b.Load(kFirst));
  Builder out;
  Optimize(b.program(), out);
  CHECK(out.program().instruction_count == 2);
}

}  // namespace
}  // namespace npukit::vm

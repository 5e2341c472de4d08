#include <doctest/doctest.h>

#include <cmath>
#include <functional>
#include <random>

#include "core/vm/arithmetic.h"
#include "core/vm/lowering.h"
#include "core/vm/trial.h"

namespace npukit::vm {
namespace {

using Values = std::vector<double>;
using doctest::Contains;

void BuildSoftmax(Trial& t) {
  const Value x = t.code.Load(t.AddInput(NPUKIT_BFLOAT16, {1, 1, 1, 1, 0, -INFINITY, 0, -INFINITY}, {4, 1}));
  const Value e = exp(x - t.code.Reduce(NPUKIT_GREATEST, x));
  t.code.Store(t.AddBuffer(NPUKIT_FLOAT32, 8, {4, 1}), e / t.code.Reduce(NPUKIT_SUM, e));
}

TEST_CASE("a reduced value is used again on its row") {
  Trial t({2}, {4});
  BuildSoftmax(t);
  CHECK(t.Values(t.Reference().first, 1) == Values{0.25, 0.25, 0.25, 0.25, 0.5, 0, 0.5, 0});
  CHECK(t.code[5].phase == 2);
}

TEST_CASE("the printer shows scopes, types and operands") {
  Trial t({2}, {4});
  BuildSoftmax(t);
  const Value index = t.code.Index(0, NPUKIT_ELEMENT),
              valid = t.code.CheckIndex(index, t.code.Argument(0, NPUKIT_INT64), true);
  t.code.Atomic(NPUKIT_SUM, {1, 1, NPUKIT_FLOAT32, NPUKIT_ROW, index, valid}, 0.1);
  CHECK(Print(t.code.program()) ==
        "element %0 = load.bfloat16 b0[m0]\n"
        "row     %1 = reduce.greatest.float32 %0\n"
        "element %2 = sub.float32 %0, %1\n"
        "element %3 = exp.float32 %2\n"
        "row     %4 = reduce.sum.float32 %3\n"
        "element %5 = div.float32 %3, %4\n"
        "element store.float32 b1[m1], %5\n"
        "element %7 = index.int64 m0\n"
        "uniform %8 = scalar.int64 s0\n"
        "element %9 = check_index.signed.bool %7, %8\n"
        "uniform %10 = constant.float32 0.1\n"
        "element atomic.sum.float32 b1[m1 + %7], %10 if %9\n");
}

TEST_CASE("the printer shows assertions, literals and calls") {
  Builder b;
  b.Assert(b.Cast(true, NPUKIT_BOOL), 3);
  const Value least = b.Cast(-INFINITY, NPUKIT_FLOAT64);
  const Value large = b.Cast(1e30, NPUKIT_FLOAT32);
  b.Call(4, NPUKIT_FLOAT32, least, large);
  CHECK(Print(b.program()) ==
        "uniform %0 = constant.bool true\n"
        "uniform assert.bool %0, 3\n"
        "uniform %2 = constant.float64 -inf\n"
        "uniform %3 = constant.float32 1e+30\n"
        "uniform %4 = call.float32 f4, %2, %3\n");
}

TEST_CASE("the verifier keeps a call from every driver") {
  Builder b;
  b.Call(0, NPUKIT_FLOAT32, b.Argument(0, NPUKIT_FLOAT32));
  CHECK(Verify(b.program()).c_str() == Contains("instruction 1: there is no opcode"));
}

TEST_CASE("a builder refuses an instruction beyond its capacity") {
  Builder b(2);
  const Value x = -b.Argument(0, NPUKIT_FLOAT32);
  CHECK_THROWS_WITH_AS(exp(x), "a program has at most 2 instructions", CapacityError);
}

std::string NamesOf(bool (*has_property)(int)) {
  std::string names;
  for (int op = 0; op < NPUKIT_OPCODE_COUNT; ++op) {
    if (has_property(op)) {
      names += std::string(kOpcodes[op].name) + " ";
    }
  }
  return names;
}

TEST_CASE("the table sorts the opcodes as driver.h does") {
  CHECK(NamesOf(UsesMap) == "index load store atomic ");
  CHECK(NamesOf(HasEffect) == "store atomic check_index assert ");
  CHECK(NamesOf(IsComparison) == "eq ne lt le ");
  CHECK(NamesOf(IsReduction) == "reduce arg_reduce welford ");
  CHECK(NamesOf(IsElementary) ==
        "pow exp exp2 expm1 log log2 log10 log1p sin cos tan asin acos atan sinh cosh tanh asinh acosh atanh erf erfc "
        "lgamma atan2 hypot ");
  CHECK(NamesOf([](int op) { return !Computes(op); }) == "constant scalar index load store atomic check_index assert ");
  CHECK(NamesOf([](int op) { return Computes(op) && !IsArithmetic(op); }) ==
        "cast bitcast reduce arg_reduce welford scan philox ");
}

TEST_CASE("an instruction's cost follows from its opcode, its scope and its guards") {
  Builder b;
  const auto cost = [&](Value value) { return CostOf(b[value.id]); };
  const Value x = b.Load({0, 0, NPUKIT_FLOAT32});
  CHECK(cost(x) == kLowCost);
  CHECK(cost(b.Load({0, 0, NPUKIT_FLOAT32, NPUKIT_ROW, {}, x > 0})) == kMediumCost);
  CHECK(cost(exp(x)) == kMediumCost);
  CHECK(cost(x % x) == kHighCost);
  CHECK(cost(exp(b.Argument(0, NPUKIT_FLOAT32))) == 0);
}

TEST_CASE("the verifier names what is wrong with a program") {
  Trial t({2}, {4});
  BuildSoftmax(t);
  REQUIRE(Verify(t.code.program()) == "");
  const std::pair<const char*, std::function<void(Instruction*)>> faults[] = {
      {"instruction 3: there is no opcode 200", [](Instruction* i) { i[3].opcode = 200; }},
      {"there is no dtype 99", [](Instruction* i) { i[3].dtype = 99; }},
      {"instruction 3 (exp): it cannot be int32", [](Instruction* i) { i[3].dtype = NPUKIT_INT32; }},
      {"it cannot be float16", [](Instruction* i) { i[3].dtype = NPUKIT_FLOAT16; }},
      {"%5 is not an earlier value", [](Instruction* i) { i[2].args[1] = 5; }},
      {"argument 1 is missing", [](Instruction* i) { i[2].args[1] = NPUKIT_NO_VALUE; }},
      {"it takes no argument 1", [](Instruction* i) { i[3].args[1] = 0; }},
      {"argument 0 is float32, not float64", [](Instruction* i) { i[3].dtype = NPUKIT_FLOAT64; }},
      {"mode 4 does not apply", [](Instruction* i) { i[4].mode = NPUKIT_PARITY; }},
      {"there is no slot 2", [](Instruction* i) { i[6].slot = 2; }},
      {"there is no map 9", [](Instruction* i) { i[6].map = 9; }},
      {"its scope is 1, not 2", [](Instruction* i) { i[6].scope = NPUKIT_ROW; }},
      {"its phase is 0, not 1", [](Instruction* i) { i[2].phase = 0; }},
      {"its slot was bfloat16 before", [](Instruction* i) { i[6].slot = 0; }},
  };
  for (const auto& [message, damage] : faults) {
    npukit_program program = t.code.program();
    std::vector code(program.instructions, program.instructions + program.instruction_count);
    damage(code.data());
    program.instructions = code.data();
    CHECK(Verify(program).c_str() == Contains(message));
  }
  npukit_program large = t.code.program();
  large.buffer_count = 65;
  CHECK(Verify(large) == "the program has 65 buffers; the limit is 64");
}

TEST_CASE("the verifier names what is wrong with a launch") {
  const std::pair<const char*, std::function<void(Trial&)>> faults[] = {
      {"map 0 reaches elements 0 to 8 of buffer 0, which has 8", [](Trial& t) { t.maps[1] = 5; }},
      {"reaches elements -3 to 4", [](Trial& t) { t.maps[2] = -1; }},
      {"buffer 1 is not writable", [](Trial& t) { t.buffers[1].access = NPUKIT_READ; }},
      {"buffer 1 is not aligned", [](Trial& t) { t.buffers[1].offset = 2; }},
      {"dimension 0 cannot have the size 0", [](Trial& t) { t.sizes[0] = 0; }},
      {"dimension 1 cannot have the size", [](Trial& t) { t.sizes[1] = INT64_MAX; }},
      {"has row scope, but a stride", [](Trial& t) { t.code.Index(0, NPUKIT_ROW); }},
  };
  for (const auto& [message, damage] : faults) {
    Trial t({2}, {4});
    BuildSoftmax(t);
    damage(t);
    CHECK(Verify(t.code.program(), t.launch()).c_str() == Contains(message));
  }
}

TEST_CASE("a damaged program is rejected, or else it is safe to print and run") {
  std::mt19937 random(1);
  int accepted = 0;
  for (int round = 0; round < 20000; ++round) {
    Trial t({2}, {4});
    BuildSoftmax(t);
    npukit_program program = t.code.program();
    std::vector code(program.instructions, program.instructions + program.instruction_count);
    reinterpret_cast<uint8_t*>(code.data())[random() % (code.size() * sizeof code[0])] =
        random() % (round % 2 ? 70 : 256);
    program.instructions = code.data();
    if (!Verify(program).empty() || !Verify(program, t.launch()).empty()) continue;
    accepted += !Print(program).empty() && t.Reference(program).first.size() == 2;
  }
  CHECK(accepted > 1000);
  CHECK(accepted < 15000);
}

TEST_CASE("integer edge cases have defined results") {
  const auto run = [](Opcode op, DType type, int64_t a, int64_t b) { return Evaluate(op, type, {.i = a}, {.i = b}).i; };
  CHECK(run(NPUKIT_OP_DIV, NPUKIT_INT64, INT64_MIN, -1) == INT64_MIN);
  CHECK(run(NPUKIT_OP_DIV, NPUKIT_INT32, -7, 2) == -3);
  CHECK(run(NPUKIT_OP_REM, NPUKIT_INT32, -7, 2) == -1);
  CHECK(run(NPUKIT_OP_REM, NPUKIT_INT64, INT64_MIN, -1) == 0);
  CHECK(run(NPUKIT_OP_ADD, NPUKIT_INT32, INT32_MAX, 1) == INT32_MIN);
  CHECK(run(NPUKIT_OP_SHL, NPUKIT_INT32, 1, 32) == 0);
  CHECK(run(NPUKIT_OP_SHR, NPUKIT_INT32, -8, -1) == -1);
  CHECK(run(NPUKIT_OP_POW, NPUKIT_INT64, 3, 39) == 4052555153018976267);
  CHECK(run(NPUKIT_OP_POW, NPUKIT_INT64, -1, -3) == -1);
  CHECK(run(NPUKIT_OP_POW, NPUKIT_INT64, 2, -1) == 0);
}

TEST_CASE("casts round to nearest even, and wrap") {
  const auto cast = [](double x, DType to) { return AsDouble(ValueType(to), Cast({.f64 = x}, NPUKIT_FLOAT64, to)); };
  CHECK(cast(2049, NPUKIT_FLOAT16) == 2048);
  CHECK(cast(65520, NPUKIT_FLOAT16) == INFINITY);
  CHECK(cast(259, NPUKIT_BFLOAT16) == 260);
  CHECK(cast(-1.9, NPUKIT_UINT8) == 255);
  CHECK(cast(NAN, NPUKIT_INT32) == INT32_MIN);
  CHECK(cast(NAN, NPUKIT_BOOL) == 1);
}

TEST_CASE("Philox gives the known answers of Philox4x32-10") {
  CHECK(Philox(0, 0, 0) == 0x6627e8d5);
  CHECK(Philox(0, 0, 1) == 0xe169c58d);
  CHECK(Philox(0, 0, 2) == 0xbc57ac4c);
  CHECK(Philox(0, 0, 3) == 0x9b00dbd8);
}

TEST_CASE("a bad index raises a fault, and touches nothing") {
  Trial t({3});
  const Value index = t.code.Load(t.AddInput(NPUKIT_INT64, {1, 5, 0}, {1}));
  Access target = t.AddBuffer(NPUKIT_INT32, 2, {0});
  target.offset = index;
  npukit_fault_kind expected = NPUKIT_FAULT_BOUNDS;
  SUBCASE("unchecked") {}
  SUBCASE("checked") {
    target.predicate = t.code.CheckIndex(index, t.code.Cast(2, NPUKIT_INT64), false);
    expected = NPUKIT_FAULT_INDEX;
  }
  t.code.Store(target, index + 10);
  const auto [memory, fault] = t.Reference();
  CHECK(t.Values(memory, 1) == Values{10, 11});
  CHECK(std::tuple(fault.kind, fault.launch_id, fault.value, fault.limit) == std::tuple(uint32_t(expected), 7u, 5, 2));
}

TEST_CASE("compound reductions and scans, as they are and expanded") {
  Trial t({2}, {4});
  const Access input = t.AddInput(NPUKIT_FLOAT32, {2, 8, 8, 2, 1, NAN, 9, NAN}, {4, 1});
  const Value x = t.code.Load(input), index = t.code.Index(t.AddMap({0, 1}), NPUKIT_ELEMENT);
  t.code.Store(t.AddBuffer(NPUKIT_INT64, 2, {1, 0}), t.code.ArgReduce(NPUKIT_GREATEST, x, index));
  t.code.Store(t.AddBuffer(NPUKIT_FLOAT32, 2, {1, 0}), t.code.Welford(where(x == x, x, 1)));
  t.code.Store(t.AddBuffer(NPUKIT_INT32, 8, {4, 1}), t.code.Scan(NPUKIT_SUM, x > 1));
  Builder expanded;
  ExpandCompoundReductions(t.code.program(), expanded);
  CHECK(Print(expanded.program()).find("welford") == std::string::npos);
  for (const npukit_program& program : {t.code.program(), expanded.program()}) {
    const auto memory = t.Reference(program).first;
    CHECK(t.Values(memory, 1) == Values{1, 1});
    CHECK(t.Values(memory, 2) == Values{36, 48});
    CHECK(t.Values(memory, 3) == Values{1, 2, 3, 4, 0, 0, 1, 1});
  }
}

TEST_CASE("a row with no element gives the identity") {
  Trial t({1}, {0});
  const Value x = t.code.Load(t.AddBuffer(NPUKIT_FLOAT32, 0, {0, 1}));
  t.code.Store(t.AddBuffer(NPUKIT_FLOAT32, 1, {1, 0}), t.code.Reduce(NPUKIT_PRODUCT, x));
  CHECK(t.Values(t.Reference().first, 1) == Values{1});
}

}  // namespace
}  // namespace npukit::vm

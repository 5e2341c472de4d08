// Each instruction, in each type, against the reference interpreter.
#include "core/drivers/host/tests/harness.h"

namespace npukit::host {
namespace {

constexpr int64_t kCount = 6007;  // Several tiles, and a ragged end.
constexpr DType kValueTypes[] = {NPUKIT_BOOL, NPUKIT_INT32, NPUKIT_INT64, NPUKIT_FLOAT32, NPUKIT_FLOAT64};

Value Input(TestLaunch& t, Random& random, DType dtype, int64_t stride = 1) {
  return t.code.Load(Filled(t, random, t.AddBuffer(dtype, kCount, {stride})));
}

void Output(TestLaunch& t, Value value) { t.code.Store(t.AddBuffer(value.type(), kCount, {1}), value); }

TEST_CASE("arithmetic") {
  Random random(1);
  for (int number = NPUKIT_OP_NEG; number <= NPUKIT_OP_COPYSIGN; ++number) {
    const auto op = vm::Opcode(number);
    for (const DType type : kValueTypes) {
      // Each argument in turn is the same everywhere.
      for (int splat = -1; vm::kOpcodes[op].types & vm::Bit(type) && splat < vm::kOpcodes[op].arity; ++splat) {
        TestLaunch t({kCount});
        Value args[3];
        for (int i = 0; i < vm::kOpcodes[op].arity; ++i) {
          args[i] = Input(t, random, op == NPUKIT_OP_SELECT && i == 0 ? NPUKIT_BOOL : type, i != splat);
          // A product of halves is exact, so it does not matter how often FMA rounds.
          if (op == NPUKIT_OP_FMA && vm::IsFloat(type) && i < 2) args[i] = cast(cast(args[i], NPUKIT_FLOAT16), type);
        }
        const Value result = t.code.Apply(op, args[0], args[1], args[2]);
        const bool either_zero = vm::IsFloat(type) && (op == NPUKIT_OP_MIN || op == NPUKIT_OP_MAX);
        Output(t, either_zero ? result + 0 : result);
        CheckAgainstReference(t, op == NPUKIT_OP_POW || (op >= NPUKIT_OP_EXP && op <= NPUKIT_OP_HYPOT) ? 8 : 0);
      }
    }
  }
}

TEST_CASE("loads, casts and stores between all dtypes") {
  Random random(2);
  for (int from = 0; from < NPUKIT_DTYPE_COUNT; ++from) {
    for (int to = 0; to < NPUKIT_DTYPE_COUNT; ++to) {
      TestLaunch t({kCount});
      const Value x = Input(t, random, DType(from));
      Output(t, cast(x, DType(to)));
      t.code.Store(t.AddBuffer(DType(to), kCount, {1}), x);
      CheckAgainstReference(t);
    }
  }
}

TEST_CASE("any byte but 0 is true") {
  TestLaunch t({256});
  const vm::Access input = t.AddBuffer(NPUKIT_BOOL, 256, {1});
  for (int i = 0; i < 256; ++i) t.memory[0][i] = std::byte(i);
  t.code.Store(t.AddBuffer(NPUKIT_INT32, 256, {1}), t.code.Load(input));
  CheckAgainstReference(t);
}

TEST_CASE("bitcasts, indices, scalars and Philox") {
  Random random(3);
  TestLaunch t({kCount});
  for (const DType type : {NPUKIT_INT32, NPUKIT_INT64, NPUKIT_FLOAT32, NPUKIT_FLOAT64}) {
    Output(t, t.code.Bitcast(Input(t, random, type)));
    t.scalars.push_back(AnyValue(random, type));
    Output(t, t.code.Argument(t.scalars.size() - 1, type));
  }
  const Value index = t.code.Index(t.AddMap({-3}, int64_t{1} << 40), NPUKIT_ROW),
              seed = Input(t, random, NPUKIT_INT64, 0);
  Output(t, index);
  Output(t, t.code.Index(t.AddMap({1 << 20}, 5), NPUKIT_ROW, NPUKIT_INT32));
  Output(t, t.code.Philox(seed, Input(t, random, NPUKIT_INT64), index));
  CheckAgainstReference(t);
}

TEST_CASE("faults carry their numbers") {
  Pool pool(1);
  const auto fault_of = [&](auto build) {
    TestLaunch t({4});
    build(t, t.code.Load(t.AddInput(NPUKIT_INT64, {1, -2, 0, 7}, {1})));
    const npukit_fault fault = RunOnHost(t, pool).second;
    CHECK(fault.launch_id == t.Reference().second.launch_id);
    return std::tuple(npukit_fault_kind(fault.kind), fault.value, fault.limit);
  };
  const auto check = [](bool wraps) {
    return [=](TestLaunch& t, Value x) { t.code.CheckIndex(x, t.code.Cast(3, NPUKIT_INT64), wraps); };
  };
  CHECK(fault_of(check(false)) == std::tuple(NPUKIT_FAULT_INDEX, -2, 3));
  CHECK(fault_of(check(true)) == std::tuple(NPUKIT_FAULT_INDEX, 7, 3));
  CHECK(fault_of([](TestLaunch& t, Value x) { t.code.Assert(x < 5, 42); }) ==
        std::tuple(NPUKIT_FAULT_ASSERTION, 42, 0));
  CHECK(fault_of([](TestLaunch& t, Value x) { t.code.Store(t.AddBuffer(NPUKIT_INT64, 4, {1}), 1 / x); }) ==
        std::tuple(NPUKIT_FAULT_DIVISION, 0, 0));
  CHECK(fault_of([](TestLaunch& t, Value x) {
          t.code.Store({0, t.AddMap({0}), NPUKIT_INT64, NPUKIT_ROW, abs(x)}, 1);
        }) == std::tuple(NPUKIT_FAULT_BOUNDS, 7, 4));
}

TEST_CASE("sums and variances of long rows are accurate, and the same on any number of threads") {
  Random random(4);
  for (const Numbers& strides : {Numbers{300000, 1}, Numbers{1, 3}}) {
    TestLaunch t({3}, {300000});
    std::vector<double> values(900000);
    for (double& value : values) value = std::normal_distribution(100.0, 1.0)(random);
    const Value x = t.code.Load(t.AddInput(NPUKIT_FLOAT32, values, strides));
    t.code.Store(t.AddBuffer(NPUKIT_FLOAT32, 3, {1, 0}), t.code.Reduce(NPUKIT_SUM, x));
    t.code.Store(t.AddBuffer(NPUKIT_FLOAT32, 3, {1, 0}), t.code.Welford(x));
    CheckAgainstReference(t, 4);
    Pool one(1), five(5);
    CHECK(RunOnHost(t, one).first == RunOnHost(t, five).first);
  }
}

TEST_CASE("loads see memory from before the launch") {
  Random random(5);
  TestLaunch t({4096});
  const vm::Access a = Filled(t, random, t.AddBuffer(NPUKIT_FLOAT32, 4096, {1})),
                   b = Filled(t, random, t.AddBuffer(NPUKIT_FLOAT32, 4096, {1}));
  const Value x = t.code.Load(a);
  t.code.Store(a, t.code.Load(b));
  t.code.Store(b, x);
  CheckAgainstReference(t);
}

}  // namespace
}  // namespace npukit::host

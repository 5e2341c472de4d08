// Each instruction, in each dtype and layout. A program has all the dtypes side by side, since a driver may take long
// to compile one.
#include <future>

#include "core/conformance/checks.h"
#include "core/conformance/trials.h"

namespace npukit::conformance {
namespace {

using Types = std::vector<DType>;

constexpr int64_t kRows = 59, kColumns = 101, kCount = kRows * kColumns;  // Several tiles, and a ragged end.

struct Layout {
  Numbers rows, elements;
  Numbers input, output;  // Strides.
  int splat = -1;         // This input of an instruction is the same everywhere.
};

const std::vector<Layout> kPointwise = {
    {{kCount}, {}, {1}, {1}},
    {{kCount}, {}, {1}, {1}, 0},
    {{kCount}, {}, {1}, {1}, 1},
    {{kCount}, {}, {1}, {1}, 2},
    {{kCount / 5}, {}, {-2}, {3}},
    {{kRows, 23}, {}, {1, kRows}, {23, 1}},
    {{kRows, 23}, {}, {1, 0}, {24, 1}},
    {{2, 3, 2, 3, 2, 3, 2}, {}, {1, 3, 10, 21, 64, 129, 400}, {108, 36, 18, 6, 3, 1, 216}},
    {{}, {}, {}, {}},
};

// Short and long rows, an outer dimension, two reduced dimensions, and no elements.
const std::vector<Layout> kRowwise = {
    {{kRows}, {kColumns}, {kColumns, 1}, {kColumns, 1}},
    {{kRows}, {kColumns}, {1, kRows}, {1, kRows}},
    {{500}, {3}, {3, 1}, {3, 1}},
    {{2}, {9001}, {9001, 1}, {9001, 1}},
    {{3, 5}, {7, 11}, {11, 300, 34, -1}, {385, 77, 11, 1}},
    {{}, {kCount}, {1}, {1}},
    {{4}, {0}, {1, 1}, {1, 1}},
};

// A trial that is being written for a layout.
class Draft : public Trial {
 public:
  Draft(const Layout& layout, Random& random) : Trial(layout.rows, layout.elements), layout_(layout), random_(random) {}

  vm::Access Buffer(DType dtype, const Numbers& strides, int64_t spare = 0) {
    int64_t count = 1 + spare, offset = 0;
    for (size_t d = 0; d < strides.size(); ++d) {
      const int64_t reach = std::abs(strides[d]) * std::max<int64_t>(sizes[d] - 1, 0);
      count += reach, offset += strides[d] < 0 ? reach : 0;
    }
    return Filled(*this, random_, AddBuffer(dtype, count, strides, offset));
  }

  vm::Access Source(DType dtype, int64_t spare = 0) { return Buffer(dtype, layout_.input, spare); }
  Value Input(DType dtype, int position = 0) {
    return code.Load(position == layout_.splat ? Buffer(dtype, Numbers(sizes.size())) : Source(dtype));
  }

  // Each element is one of the choices.
  Value InputOf(DType dtype, const std::vector<double>& choices) {
    const vm::Access access = Source(dtype);
    Refill(access, choices);
    return code.Load(access);
  }

  void Refill(const vm::Access& access, const std::vector<double>& choices) {
    for (size_t i = 0; i < memory[access.buffer].size() / vm::SizeOf(access.dtype); ++i)
      Set(access.buffer, i, vm::Cast({.f64 = PickFrom(random_, choices)}, NPUKIT_FLOAT64, access.dtype));
  }

  vm::Access Target(DType dtype) { return Buffer(dtype, layout_.output); }

  void Output(Value value) {
    Numbers strides = layout_.output;
    if (value.scope() != NPUKIT_ELEMENT && !layout_.elements.empty()) {
      std::ranges::fill(strides, 0);
      for (int64_t d = int64_t(parallel_rank) - 1, step = 1; d >= 0; --d) step = (strides[d] = step) * sizes[d];
    }
    code.Store(Buffer(value.type(), strides), value);
  }

 private:
  const Layout& layout_;
  Random& random_;
};

Types Among(const Session& session, uint32_t set, bool values_only = true) {
  Types types;
  for (int dtype = 0; dtype < NPUKIT_DTYPE_COUNT; ++dtype) {
    if (set & session.info.dtypes & vm::Bit(dtype) && (!values_only || vm::ValueType(dtype) == dtype))
      types.push_back(DType(dtype));
  }
  return types;
}

using Write = std::function<void(Draft&, DType)>;

void CheckEach(Session& session, const std::vector<Layout>& layouts, const Types& types, const Write& write,
               Tolerance tolerance = {}) {
  Random random(1);
  if (types.empty()) {
    session.lacks_dtype = true;
    return;
  }
  for (const Layout& layout : layouts) {
    Draft draft(layout, random);
    for (const DType type : types) write(draft, type);
    CheckTrial(session, draft, tolerance);
  }
}

void Arithmetic(Session& session, vm::Opcode op) {
  const vm::OpcodeInfo& info = vm::kOpcodes[op];
  const bool elementary = vm::IsElementary(op);
  const bool either_zero = op == NPUKIT_OP_MIN || op == NPUKIT_OP_MAX;
  std::vector<Layout> layouts = kPointwise;
  std::erase_if(layouts, [&](const Layout& layout) { return layout.splat >= info.arity; });
  const auto write = [&](Draft& t, DType type) {
    Value args[3];
    for (int i = 0; i < info.arity; ++i) {
      // These products are exact, so it does not matter how often FMA rounds.
      const bool is_factor = op == NPUKIT_OP_FMA && vm::IsFloat(type) && i < 2;
      args[i] = is_factor ? t.InputOf(type, {0, -0.75, 1.25, 3, -117, 1000, INFINITY, NAN})
                          : t.Input(op == NPUKIT_OP_SELECT && i == 0 ? NPUKIT_BOOL : type, i);
    }
    t.Output(t.code.Apply(op, args[0], args[1], args[2]));
  };
  CheckEach(session, layouts, Among(session, info.types), write,
            {elementary    ? session.options.ulps
             : either_zero ? 0.5
                           : 0,
             op == NPUKIT_OP_LGAMMA ? 1.0 : 0});
}

void Conversions(Session& session, DType from) {
  CheckEach(session, kPointwise, Among(session, session.info.dtypes & vm::Bit(from) ? vm::kAllDTypes : 0, false),
            [&](Draft& t, DType to) {
              const Value x = t.Input(from);
              if (to != vm::ValueType(to)) t.Output(cast(x, to));
              t.code.Store(t.Target(to), x);
            });
}

void Bools(Session& session) {
  Trial t({256});
  const vm::Access input = t.AddBuffer(NPUKIT_BOOL, 256, {1});
  for (int i = 0; i < 256; ++i) t.memory[0][i] = std::byte(i);
  t.code.Store(t.AddBuffer(NPUKIT_INT32, 256, {1}), t.code.Load(input));
  CheckTrial(session, t);
}

void Uniforms(Session& session, bool constant) {
  Random random(2);
  const std::vector<Layout> layouts(kPointwise.begin(), constant ? kPointwise.begin() + 1 : kPointwise.end());
  CheckEach(session, layouts, Among(session, vm::kAllDTypes), [&](Draft& t, DType type) {
    t.scalars.push_back(AnyValue(random, type));
    t.Output(constant ? t.code.Constant(type, t.scalars.back()) : t.code.Argument(t.scalars.size() - 1, type));
  });
}

void Index(Draft& t, DType type) {
  Numbers strides(t.sizes.size(), 1 << 20);
  if (!strides.empty()) strides[0] = -3;
  t.Output(t.code.Index(t.AddMap(strides, int64_t{1} << 40), NPUKIT_ROW, type));
}

void Philox(Draft& t, DType) {
  const Value seed = t.Input(NPUKIT_INT64, 0), offset = t.Input(NPUKIT_INT64, 1);
  t.Output(t.code.Philox(seed, offset, t.Input(NPUKIT_INT64, 2)));
}

// Some offsets leave the buffer.
void GuardedAccess(Draft& t, DType dtype) {
  vm::Access from = t.Source(dtype, 3), to = t.Target(dtype);
  from.offset = t.InputOf(NPUKIT_INT64, {0, 1, 2, 3, -1, 1e12});
  from.predicate = t.Input(NPUKIT_BOOL);
  to.predicate = t.Input(NPUKIT_BOOL);
  t.code.Store(to, t.code.Load(from));
}

void InPlace(Draft& t, DType dtype) {
  const vm::Access a = t.Target(dtype), b = t.Target(dtype);
  const Value x = t.code.Load(a);
  t.code.Store(a, t.code.Load(b));
  t.code.Store(b, x);
}

// Terms whose result is the same in any order.
std::vector<double> ExactTerms(int combine) {
  return combine == NPUKIT_PRODUCT ? std::vector{1.0, -1.0} : std::vector{-2.0, -1.0, 0.0, 1.0, 2.0};
}

void Folds(Session& session, vm::Opcode op, npukit_combine combine) {
  const bool atomic = op == NPUKIT_OP_ATOMIC, orders = combine == NPUKIT_LEAST || combine == NPUKIT_GREATEST;
  const auto write = [&](Draft& t, DType dtype) {
    const DType type = vm::ValueType(dtype);
    // Few terms meet in each place, so that halves hold every sum exactly.
    if (atomic) {
      vm::Access to = t.Source(dtype, 1);
      t.Refill(to, {1, 2});
      to.offset = t.InputOf(NPUKIT_INT64, {0, 1});
      return t.code.Atomic(combine, to,
                           t.InputOf(type, dtype == NPUKIT_UINT8 ? std::vector{0.0, 1.0, 3.0} : ExactTerms(combine)));
    }
    const Value x = vm::IsFloat(type) && !orders ? t.InputOf(type, ExactTerms(combine)) : t.Input(type);
    if (op == NPUKIT_OP_ARG_REDUCE)
      return t.Output(t.code.ArgReduce(combine, x, t.Input(vm::SizeOf(type) == 8 ? NPUKIT_INT64 : NPUKIT_INT32)));
    t.Output(op == NPUKIT_OP_SCAN ? t.code.Scan(combine, x) : t.code.Reduce(combine, x));
  };
  const Types types = Among(session, vm::kOpcodes[vm::kCombines[combine].opcode].types, !atomic);
  CheckEach(session, atomic ? kPointwise : kRowwise, types, write, {0.5});  // Either zero will do.
}

// A sum that is carried in the type of its terms drifts too far.
void LongRows(Session& session, vm::Opcode op) {
  const std::vector<Layout> layouts = {
      {{3}, {200000}, {200000, 1}, {1, 0}}, {{3}, {200000}, {1, 3}, {1, 0}}, kRowwise[0]};
  const auto write = [&](Draft& t, DType type) {
    const Value x = t.InputOf(type, {99.1, 100.3, 100.7, 98.2, 101.9});
    t.Output(op == NPUKIT_OP_WELFORD ? t.code.Welford(x) : t.code.Reduce(NPUKIT_SUM, x));
  };
  CheckEach(session, layouts, Among(session, vm::Bit(NPUKIT_FLOAT32)), write,
            {session.options.ulps * (op == NPUKIT_OP_WELFORD ? 8 : 1)});
}

void Phases(Draft& t, DType type) {
  const vm::Access place = t.Target(type);
  t.Refill(place, ExactTerms(NPUKIT_SUM));
  const Value x = t.code.Load(place), gap = t.code.Reduce(NPUKIT_GREATEST, x) - x,
              total = t.code.Reduce(NPUKIT_SUM, gap);
  t.code.Store(place, gap + total);
}

void PointwiseSizes(Session& session) {
  std::vector<Layout> layouts;
  for (const int64_t size : AroundPowersOfTwo(8)) {
    layouts.push_back({{size}, {}, {1}, {1}});
    layouts.push_back({{5, size}, {}, {1, 5}, {size, 1}});
  }
  CheckEach(session, layouts, Among(session, vm::Bit(NPUKIT_FLOAT32)), [](Draft& t, DType type) {
    const Value x = t.Input(type);
    t.Output(x + t.Input(type, 1));
  });
}

void RowSizes(Session& session) {
  std::vector<Layout> layouts;
  for (const int64_t size : AroundPowersOfTwo(8)) {
    layouts.push_back({{3}, {size}, {size, 1}, {size, 1}});
    layouts.push_back({{3}, {size}, {1, 3}, {1, 3}});
    layouts.push_back({{size}, {17}, {1, size}, {1, size}});
  }
  const auto write = [](Draft& t, DType type) {
    t.Output(t.code.Reduce(NPUKIT_SUM, t.InputOf(type, ExactTerms(NPUKIT_SUM))));
  };
  CheckEach(session, layouts, Among(session, vm::Bit(NPUKIT_FLOAT32)), write, {0.5});  // Either zero will do.
}

// One of the inputs 1, -2, 0 and 7 is at fault.
void Fault(Session& session, const std::function<void(Trial&, Value)>& write) {
  Trial t({4});
  write(t, t.code.Load(t.AddInput(NPUKIT_INT64, {1, -2, 0, 7}, {1})));
  CheckTrial(session, t);
  const auto result = RunOnDriver(session, t);
  const auto show = [](const npukit_fault& fault) {
    return "kind " + std::to_string(fault.kind) + ", launch " + std::to_string(fault.launch_id) + ", value " +
           std::to_string(fault.value) + ", limit " + std::to_string(fault.limit);
  };
  const std::string expected = show(t.Reference().second), actual = result ? show(result->second) : expected;
  Expect(actual == expected, "the fault has " + actual + ", not " + expected + "\n" + vm::Print(t.code.program()));
}

void Threads(Session& session) {
  std::vector<std::future<void>> threads;
  Options quiet = session.options;
  quiet.announce = Options().announce;
  const auto work = [&](Session& own) {
    CheckEach(own, kPointwise, {NPUKIT_FLOAT32}, [](Draft& t, DType type) {
      const Value x = t.Input(type);
      t.Output(x + t.Input(type, 1));
    });
  };
  for (int i = 0; i < 3; ++i) {
    threads.push_back(std::async(std::launch::async, [&] {
      Session own(session.driver, quiet);
      work(own);
    }));
  }
  work(session);
  for (auto& thread : threads) thread.get();
}

}  // namespace

void AddInstructionChecks(Checks& checks) {
  const auto add = [&](const std::string& name, const std::function<void(Session&)>& run) {
    checks.push_back({name, 1, run});
  };
  const auto each = [&](const char* name, uint32_t set, bool values_only, const Write& write,
                        const std::vector<Layout>& layouts = kPointwise) {
    add(name, [=](Session& session) { CheckEach(session, layouts, Among(session, set, values_only), write); });
  };
  for (int dtype = 0; dtype < NPUKIT_DTYPE_COUNT; ++dtype)
    add("accesses." + std::string(vm::kDTypes[dtype].name),
        [=](Session& session) { Conversions(session, DType(dtype)); });
  add("accesses.any_byte_as_bool", Bools);
  each("accesses.guarded", vm::kAllDTypes, false, GuardedAccess);
  each("accesses.in_place", vm::kAllDTypes, false, InPlace);

  add("instructions.constant", [](Session& session) { Uniforms(session, true); });
  add("instructions.scalar", [](Session& session) { Uniforms(session, false); });
  each("instructions.index", vm::kIntegers, true, Index);
  each("instructions.bitcast", vm::kNumbers, true,
       [](Draft& t, DType type) { t.Output(t.code.Bitcast(t.Input(type))); });
  for (int op = 0; op < NPUKIT_OPCODE_COUNT; ++op) {
    if (!vm::IsArithmetic(op)) continue;
    add("instructions." + std::string(vm::kOpcodes[op].name),
        [=](Session& session) { Arithmetic(session, vm::Opcode(op)); });
  }
  each("instructions.philox", vm::Bit(NPUKIT_INT64), true, Philox);

  for (const vm::Opcode op : {NPUKIT_OP_REDUCE, NPUKIT_OP_ARG_REDUCE, NPUKIT_OP_SCAN, NPUKIT_OP_ATOMIC}) {
    for (int combine = 0; combine < std::ssize(vm::kCombines); ++combine) {
      if (op == NPUKIT_OP_ARG_REDUCE && combine != NPUKIT_LEAST && combine != NPUKIT_GREATEST) continue;
      add("folds." + std::string(vm::kOpcodes[op].name) + "." + std::string(vm::kCombines[combine].name),
          [=](Session& session) { Folds(session, op, npukit_combine(combine)); });
    }
  }
  add("folds.long_sums", [](Session& session) { LongRows(session, NPUKIT_OP_REDUCE); });
  add("folds.welford", [](Session& session) { LongRows(session, NPUKIT_OP_WELFORD); });
  each("folds.phases", vm::kNumbers, true, Phases, kRowwise);

  const auto fault = [&](const char* name, const std::function<void(Trial&, Value)>& write) {
    add(name, [=](Session& session) { Fault(session, write); });
  };
  fault("faults.index", [](Trial& t, Value x) { t.code.CheckIndex(x, t.code.Cast(8, NPUKIT_INT64), false); });
  fault("faults.signed_index", [](Trial& t, Value x) { t.code.CheckIndex(x, t.code.Cast(3, NPUKIT_INT64), true); });
  fault("faults.assertion", [](Trial& t, Value x) { t.code.Assert(x < 5, 42); });
  fault("faults.division", [](Trial& t, Value x) { t.code.Store(t.AddBuffer(NPUKIT_INT64, 4, {1}), 1 / x); });
  fault("faults.bounds", [](Trial& t, Value x) {
    vm::Access to = t.AddBuffer(NPUKIT_INT64, 4, {0});
    to.offset = abs(x);
    t.code.Store(to, 1);
  });
  add("launches.pointwise_sizes", PointwiseSizes);
  add("launches.row_sizes", RowSizes);
  add("launches.from_threads", Threads);
}

}  // namespace npukit::conformance

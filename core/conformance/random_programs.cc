// Seeded random programs, shapes and strides against the reference interpreter. They keep to instructions whose
// results are exact, so every bit has to agree.
#include <numeric>

#include "core/conformance/checks.h"
#include "core/conformance/trials.h"

namespace npukit::conformance {
namespace {

Numbers RandomSizes(Random& random, int rank, int64_t& room) {
  Numbers sizes(rank);
  for (int64_t& size : sizes) {
    size = PickFrom<int64_t>(random, {1, 2, 3, 5, 8, 16, 17, 33, 64, 200, 256, 1030, 2048, 9001, 40000});
    while (size > room) size = size / 2;
    room /= size;
  }
  std::shuffle(sizes.begin(), sizes.end(), random);
  return sizes;
}

class Generator {
 public:
  Generator(Random& random, Trial& t, uint32_t dtypes)
      : random_(random),
        t_(t),
        dtypes_(dtypes),
        code_(t.code),
        reduces_(t.sizes.size() > t.parallel_rank || Chance(8)) {}

  void Build() {
    for (int i = Pick(random_, 1, 3); i > 0; --i) values_.push_back(Load());
    for (int i = Pick(random_, 0, 10); i > 0; --i) values_.push_back(Next());
    Write(values_.back());
    for (int i = Pick(random_, 0, 2); i > 0; --i) Write(Any());
  }

 private:
  bool Chance(int one_in) { return random_() % one_in == 0; }
  DType IfOnDevice(DType dtype) const { return dtypes_ & vm::Bit(dtype) ? dtype : NPUKIT_FLOAT32; }
  DType AnyDType() { return IfOnDevice(Chance(2) ? NPUKIT_FLOAT32 : DType(random_() % NPUKIT_DTYPE_COUNT)); }
  Value Any() { return PickFrom(random_, values_); }
  // Small enough that a sum is exact in any order.
  Value Small(DType type) { return cast((cast(Any(), NPUKIT_INT32) & 3) - 1, type); }
  npukit_scope AnyScope() { return reduces_ && !Chance(4) ? NPUKIT_ELEMENT : NPUKIT_ROW; }

  // Dimensions in any order, with gaps, reversals and, if allowed, repeats.
  vm::Access Buffer(DType dtype, npukit_scope scope, bool repeats, int64_t spare = 0) {
    Numbers order(scope == NPUKIT_ROW ? t_.parallel_rank : t_.sizes.size()), strides(t_.sizes.size());
    std::iota(order.rbegin(), order.rend(), 0);
    if (Chance(2)) std::shuffle(order.begin(), order.end(), random_);
    int64_t step = 1, offset = 0;
    for (const int64_t d : order) {
      if (repeats && Chance(6)) continue;
      if (Chance(8)) step += Pick(random_, 1, 3);
      const int64_t size = std::max<int64_t>(t_.sizes[d], 1);
      strides[d] = Chance(10) ? -step : step;
      if (strides[d] < 0) offset += step * (size - 1);
      step *= size;
    }
    vm::Access access = Filled(t_, random_, t_.AddBuffer(dtype, step + spare, strides, offset));
    access.scope = scope;
    return access;
  }

  Value Load() {
    const bool gathers = !values_.empty() && Chance(3);
    vm::Access access = Buffer(AnyDType(), AnyScope(), true, gathers && !Chance(4) ? 7 : 0);
    if (gathers) access.offset = cast(Any(), NPUKIT_INT64) & 7;
    if (!values_.empty() && Chance(3)) access.predicate = cast(Any(), NPUKIT_BOOL);
    if (access.predicate && Chance(2)) t_.maps[access.map * (t_.sizes.size() + 1)] -= 2;  // As padding does.
    return code_.Load(access);
  }

  Value Next() {
    const Value a = Any();
    switch (random_() % (reduces_ ? 11 : 7)) {
      case 0: return Load();
      case 1: return cast(a, AnyDType());
      case 2:
        return code_.Index(Buffer(NPUKIT_UINT8, NPUKIT_ROW, true).map, AnyScope(),
                           Chance(2) ? NPUKIT_INT32 : NPUKIT_INT64);
      case 3: {
        const Value b = Any();
        return where(a, b, Any());
      }
      case 4: return code_.CheckIndex(a, code_.Cast(100, NPUKIT_INT64), Chance(2), cast(Any(), NPUKIT_BOOL));
      case 5:
      case 6: {
        const auto op = PickFrom<vm::Opcode>(random_, {NPUKIT_OP_NEG, NPUKIT_OP_ADD, NPUKIT_OP_SUB, NPUKIT_OP_MUL,
                                                       NPUKIT_OP_LT, NPUKIT_OP_EQ, NPUKIT_OP_SQRT, NPUKIT_OP_FLOOR});
        return code_.Apply(op, a, vm::kOpcodes[op].arity == 1 ? vm::Operand() : Chance(4) ? vm::Operand(3) : Any());
      }
      case 7: {
        const Value position = code_.Index(Buffer(NPUKIT_UINT8, NPUKIT_ELEMENT, true).map, NPUKIT_ELEMENT);
        return code_.ArgReduce(Chance(2) ? NPUKIT_LEAST : NPUKIT_GREATEST, a, position);
      }
      default: {
        const auto combine = npukit_combine(random_() % 5);
        const Value term = Term(combine, a.type());
        const Value result = Chance(4) ? code_.Scan(combine, term) : code_.Reduce(combine, term);
        return vm::IsFloat(result.type()) ? result + 0 : result;  // Which zero comes out is open.
      }
    }
  }

  Value Term(npukit_combine combine, DType type) {
    if (combine == NPUKIT_PARITY) return cast(Any(), vm::IsFloat(type) ? NPUKIT_INT64 : type);
    if (!vm::IsFloat(type) || combine == NPUKIT_LEAST || combine == NPUKIT_GREATEST) return cast(Any(), type);
    return combine == NPUKIT_SUM ? Small(type) : cast(where(Small(type) > 0, 1, -1), type);
  }

  void Write(Value value) {
    const npukit_scope scope = std::max(value.scope(), Chance(2) ? AnyScope() : NPUKIT_ROW);
    if (!Chance(4)) {
      vm::Access access = Buffer(AnyDType(), scope, false);
      if (const Value condition = Any(); Chance(4) && condition.scope() <= scope)
        access.predicate = cast(condition, NPUKIT_BOOL);
      return code_.Store(access, value);
    }
    const auto dtype = IfOnDevice(PickFrom<DType>(
        random_, {NPUKIT_BOOL, NPUKIT_INT8, NPUKIT_INT32, NPUKIT_INT64, NPUKIT_FLOAT32, NPUKIT_FLOAT64}));
    const auto combine = npukit_combine(random_() % (vm::IsFloat(dtype) ? 1 : 5));
    vm::Access access = Buffer(dtype, scope, true, 7);
    if (vm::IsFloat(dtype)) std::ranges::fill(t_.memory[access.buffer], std::byte{0});
    if (Chance(2)) access.offset = cast(Any(), NPUKIT_INT64) & 7;
    code_.Atomic(combine, access, vm::IsFloat(dtype) ? Small(dtype) : cast(value, dtype));
  }

  Random& random_;
  Trial& t_;
  const uint32_t dtypes_;
  vm::Builder& code_;
  const bool reduces_;
  std::vector<Value> values_;
};

constexpr int kParts = 6;

void CheckPart(Session& session, int part) {
  for (int seed = part; seed < session.options.random_programs; seed += kParts) {
    Random random(seed);
    int64_t room = seed % 20 == 0 ? 150000 : 6000;
    Numbers parallel, reduced;
    const int parallel_rank = Pick(random, 0, 3), reduced_rank = seed % 3 ? Pick(random, 1, 3) : 0;
    for (const bool rows : {seed % 2 == 0, seed % 2 != 0})
      (rows ? parallel : reduced) = RandomSizes(random, rows ? parallel_rank : reduced_rank, room);
    if (reduced_rank > 0 && seed % 50 == 1) reduced[0] = 0;
    Trial t(parallel, reduced);
    Generator(random, t, session.info.dtypes).Build();
    CheckTrial(session, t);
  }
}

}  // namespace

void AddRandomPrograms(Checks& checks) {
  for (int part = 0; part < kParts; ++part)
    checks.push_back({"random." + std::to_string(part), 1, [=](Session& session) { CheckPart(session, part); }});
}

}  // namespace npukit::conformance

// Loops for the instructions that are exact: arithmetic, comparisons, bits and random numbers.
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "core/drivers/host/simd/arithmetic.cc"
#include <hwy/foreach_target.h>
// Everything below is compiled once for each instruction set.
#include "core/drivers/host/simd/loops-inl.h"
#include "core/vm/arithmetic.h"

HWY_BEFORE_NAMESPACE();
namespace npukit::host::HWY_NAMESPACE {
namespace {

// Whether each count is a valid shift.
template <class D, class V>
HWY_INLINE auto Shiftable(D d, V count) {
  return hn::Eq(hn::AndNot(hn::Set(d, 8 * sizeof(hn::TFromD<D>) - 1), count), hn::Zero(d));
}

template <class D, class V>
HWY_INLINE V ShiftCount(D d, V count) {
  return hn::IfThenElse(Shiftable(d, count), count, hn::Set(d, 8 * sizeof(hn::TFromD<D>) - 1));
}

NPUKIT_VECTOR_OP(NotOp, hn::Not(a));
NPUKIT_VECTOR_OP(FlipOp, hn::Xor(a, hn::Set(d, 1)));
NPUKIT_VECTOR_OP(ShlOp, hn::IfThenElseZero(Shiftable(d, b), hn::Shl(a, ShiftCount(d, b))));
NPUKIT_VECTOR_OP(ShrOp, hn::Shr(a, ShiftCount(d, b)));
NPUKIT_VECTOR_OP(FloorOp, hn::CopySign(hn::Floor(a), a));
NPUKIT_VECTOR_OP(CeilOp, hn::CopySign(hn::Ceil(a), a));
NPUKIT_VECTOR_OP(TruncOp, hn::CopySign(hn::Trunc(a), a));
NPUKIT_VECTOR_OP(RoundOp, hn::CopySign(hn::Round(a), a));
NPUKIT_VECTOR_OP(CopySignOp, hn::CopySign(a, b));

struct QuotientOp {
  template <class T>
  static T One(T a, T b) {
    return b == 0 ? 0 : b == -1 ? T(-hwy::MakeUnsigned<T>(a)) : a / b;
  }
};

struct RemainderOp {
  template <class T>
  static T One(T a, T b) {
    return b == 0 || b == -1 ? 0 : a % b;
  }
};

// Doubles divide integers of up to 51 bits exactly, and do so by vector.
template <class T, class Op>
void Divide(void* out, const Tile* args, size_t count) {
  const hn::ScalableTag<double> reals;
  const hn::Rebind<T, decltype(reals)> d;
  const Tile a = args[0], b = args[1];
  const auto as_real = [&](auto v) HWY_ATTR {
    if constexpr (sizeof(T) == 8) return hn::ConvertTo(reals, v);
    if constexpr (sizeof(T) == 4) return hn::PromoteTo(reals, v);
  };
  for (size_t i = 0; i < count; i += hn::Lanes(d)) {
    T* target = static_cast<T*>(out) + i;
    const auto x = as_real(Get(d, a, i)), y = as_real(Get(d, b, i));
    const auto limit = hn::Set(reals, sizeof(T) == 8 ? 0x1p51 : 0x1p31);
    if (!hn::AllTrue(reals, hn::And(hn::Lt(hn::Max(hn::Abs(x), hn::Abs(y)), limit), hn::Ne(y, hn::Zero(reals))))) {
      for (size_t lane = 0; lane < hn::Lanes(d); ++lane) target[lane] = Op::One(a.at<T>(i + lane), b.at<T>(i + lane));
      continue;
    }
    auto result = hn::Trunc(hn::Div(x, y));
    if constexpr (std::is_same_v<Op, RemainderOp>) result = hn::NegMulAdd(result, y, x);
    if constexpr (sizeof(T) == 8) hn::StoreU(hn::ConvertInRangeTo(d, result), d, target);
    if constexpr (sizeof(T) == 4) hn::StoreU(hn::DemoteInRangeTo(d, result), d, target);
  }
}

struct PowerOp {
  template <class T>
  static T One(T a, T b) {
    return T(vm::Evaluate(NPUKIT_OP_POW, NPUKIT_INT64, {.i = a}, {.i = b}).i);
  }
};

template <class T, class Op>
void Compare(void* out, const Tile* args, size_t count) {
  const hn::ScalableTag<T> d;
  const hn::RebindToUnsigned<decltype(d)> bits;
  const hn::Rebind<uint32_t, decltype(d)> bools;
  const Tile a = args[0], b = args[1];
  for (size_t i = 0; i < count; i += hn::Lanes(d)) {
    const auto holds = hn::RebindMask(bits, Op::Apply(d, Get(d, a, i), Get(d, b, i)));
    const auto ones = hn::IfThenElseZero(holds, hn::Set(bits, 1));
    if constexpr (sizeof(T) == 8) {
      hn::StoreU(hn::TruncateTo(bools, ones), bools, static_cast<uint32_t*>(out) + i);
    } else {
      hn::StoreU(ones, bools, static_cast<uint32_t*>(out) + i);
    }
  }
}

template <class Bits>
void Select(void* out, const Tile* args, size_t count) {
  const hn::ScalableTag<Bits> d;
  const hn::Rebind<uint32_t, decltype(d)> bools;
  const Tile a = args[0], b = args[1], c = args[2];
  for (size_t i = 0; i < count; i += hn::Lanes(d)) {
    hn::Vec<decltype(d)> condition;
    if constexpr (sizeof(Bits) == 8) {
      condition = hn::PromoteTo(d, Get(bools, a, i));
    } else {
      condition = Get(bools, a, i);
    }
    const auto chosen = hn::IfThenElse(hn::Eq(condition, hn::Zero(d)), Get(d, c, i), Get(d, b, i));
    hn::StoreU(chosen, d, static_cast<Bits*>(out) + i);
  }
}

using Longs = hn::ScalableTag<uint64_t>;

// A block in each lane. Words sit in the low halves of 64-bit lanes, whose high halves MulEven ignores.
struct PhiloxBlocks {
  HWY_INLINE PhiloxBlocks(hn::Vec<Longs> seed, hn::Vec<Longs> offset, hn::Vec<Longs> number)
      : w0(offset), w1(hn::ShiftRight<32>(offset)), w2(number), w3(hn::ShiftRight<32>(number)) {
    const Longs d;
    const hn::Repartition<uint32_t, Longs> halves;
    auto key0 = seed, key1 = hn::ShiftRight<32>(seed);
#pragma GCC unroll 10
    for (int round = 0; round < 10; ++round) {
      const auto left = hn::MulEven(hn::BitCast(halves, w0), hn::Set(halves, 0xD2511F53));
      const auto right = hn::MulEven(hn::BitCast(halves, w2), hn::Set(halves, 0xCD9E8D57));
      w0 = hn::Xor3(hn::ShiftRight<32>(right), w1, key0);
      w2 = hn::Xor3(hn::ShiftRight<32>(left), w3, key1);
      w1 = right;
      w3 = left;
      key0 = hn::Add(key0, hn::Set(d, 0x9E3779B9));
      key1 = hn::Add(key1, hn::Set(d, 0xBB67AE85));
    }
  }

  hn::Vec<Longs> w0, w1, w2, w3;
};

// Whether the four vectors of indices from `i` on name the words of whole blocks, in order.
HWY_INLINE bool AreWholeBlocks(Tile indices, size_t i) {
  const Longs d;
  const uint64_t first = indices.at<uint64_t>(i) & ~uint64_t{3};
  auto differences = hn::Zero(d);
  for (size_t j = 0; j < 4 * hn::Lanes(d); j += hn::Lanes(d)) {
    differences = hn::Or(differences, hn::Xor(Get(d, indices, i + j), hn::Iota(d, first + j)));
  }
  return hn::AllTrue(d, hn::Eq(differences, hn::Zero(d))) && first < ~uint64_t{0} - 4 * hn::Lanes(d);
}

void Philox(void* out, const Tile* args, size_t count) {
  const Longs d;
  const hn::Rebind<uint32_t, Longs> words;
  const Tile seeds = args[0], offsets = args[1], indices = args[2];
  const bool shares_blocks = seeds.is_splat() && offsets.is_splat();
  for (size_t i = 0; i < count;) {
    uint32_t* target = static_cast<uint32_t*>(out) + i;
    if (shares_blocks && i + 4 * hn::Lanes(d) <= count && AreWholeBlocks(indices, i)) {
      const PhiloxBlocks blocks(Get(d, seeds, i), Get(d, offsets, i), hn::Iota(d, indices.at<uint64_t>(i) / 4));
      const auto low_halves = hn::Set(d, UINT32_MAX);
      const auto first = hn::OrAnd(hn::ShiftLeft<32>(blocks.w1), blocks.w0, low_halves);
      const auto second = hn::OrAnd(hn::ShiftLeft<32>(blocks.w3), blocks.w2, low_halves);
      const hn::Repartition<uint32_t, Longs> halves;
      hn::StoreU(hn::BitCast(halves, hn::InterleaveWholeLower(d, first, second)), halves, target);
      hn::StoreU(hn::BitCast(halves, hn::InterleaveWholeUpper(d, first, second)), halves, target + hn::Lanes(halves));
      i += 4 * hn::Lanes(d);
      continue;
    }
    const auto index = Get(d, indices, i);
    const PhiloxBlocks blocks(Get(d, seeds, i), Get(d, offsets, i), hn::ShiftRight<2>(index));
    const auto odd = hn::TestBit(index, hn::Set(d, 1)), upper = hn::TestBit(index, hn::Set(d, 2));
    const auto word =
        hn::IfThenElse(upper, hn::IfThenElse(odd, blocks.w3, blocks.w2), hn::IfThenElse(odd, blocks.w1, blocks.w0));
    hn::StoreU(hn::TruncateTo(words, word), words, target);
    i += hn::Lanes(d);
  }
}

template <class T>
Loop FindIntegerLoop(vm::Opcode op) {
  switch (op) {
    case NPUKIT_OP_DIV: return Divide<T, QuotientOp>;
    case NPUKIT_OP_REM: return Divide<T, RemainderOp>;
    case NPUKIT_OP_POW: return MapEach<T, 2, PowerOp>;
    case NPUKIT_OP_NOT: return Map<T, 1, NotOp>;
    case NPUKIT_OP_AND: return Map<T, 2, AndOp>;
    case NPUKIT_OP_OR: return Map<T, 2, OrOp>;
    case NPUKIT_OP_XOR: return Map<T, 2, XorOp>;
    case NPUKIT_OP_SHL: return Map<T, 2, ShlOp>;
    case NPUKIT_OP_SHR: return Map<T, 2, ShrOp>;
    default: return Philox;
  }
}

template <class T>
Loop FindFloatLoop(vm::Opcode op) {
  switch (op) {
    case NPUKIT_OP_DIV: return Map<T, 2, DivOp>;
    case NPUKIT_OP_FLOOR: return Map<T, 1, FloorOp>;
    case NPUKIT_OP_CEIL: return Map<T, 1, CeilOp>;
    case NPUKIT_OP_TRUNC: return Map<T, 1, TruncOp>;
    case NPUKIT_OP_ROUND: return Map<T, 1, RoundOp>;
    case NPUKIT_OP_SQRT: return Map<T, 1, SqrtOp>;
    case NPUKIT_OP_COPYSIGN: return Map<T, 2, CopySignOp>;
    default: return FindMathLoop(op, sizeof(T) == 4 ? NPUKIT_FLOAT32 : NPUKIT_FLOAT64);
  }
}

template <class T>
Loop FindTypedLoop(vm::Opcode op) {
  switch (op) {
    case NPUKIT_OP_NEG: return Map<T, 1, NegOp>;
    case NPUKIT_OP_ABS: return Map<T, 1, AbsOp>;
    case NPUKIT_OP_ADD: return Map<T, 2, AddOp>;
    case NPUKIT_OP_SUB: return Map<T, 2, SubOp>;
    case NPUKIT_OP_MUL: return Map<T, 2, MulOp>;
    case NPUKIT_OP_FMA: return Map<T, 3, FmaOp>;
    case NPUKIT_OP_MIN: return Map<T, 2, MinOp>;
    case NPUKIT_OP_MAX: return Map<T, 2, MaxOp>;
    case NPUKIT_OP_EQ: return Compare<T, EqOp>;
    case NPUKIT_OP_NE: return Compare<T, NeOp>;
    case NPUKIT_OP_LT: return Compare<T, LtOp>;
    case NPUKIT_OP_LE: return Compare<T, LeOp>;
    case NPUKIT_OP_SELECT: return Select<hwy::MakeUnsigned<T>>;
    default:
      if constexpr (hwy::IsFloat<T>()) {
        return FindFloatLoop<T>(op);
      } else {
        return FindIntegerLoop<T>(op);
      }
  }
}

Loop FindLoop(vm::Opcode op, DType type) {
  if (op == NPUKIT_OP_NOT && type == NPUKIT_BOOL) return Map<int32_t, 1, FlipOp>;
  switch (type) {
    case NPUKIT_FLOAT32: return FindTypedLoop<float>(op);
    case NPUKIT_FLOAT64: return FindTypedLoop<double>(op);
    case NPUKIT_INT64: return FindTypedLoop<int64_t>(op);
    default: return FindTypedLoop<int32_t>(op);
  }
}

void Splat(void* out, uint64_t bits) {
  const hn::ScalableTag<uint64_t> d;
  hn::StoreU(hn::Set(d, bits), d, static_cast<uint64_t*>(out));
}

Splatter FindSplatter() { return Splat; }

const char* InstructionSet() { return hwy::TargetName(HWY_TARGET); }

}  // namespace
}  // namespace npukit::host::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace npukit::host {
HWY_EXPORT(FindLoop);
HWY_EXPORT(FindSplatter);
HWY_EXPORT(InstructionSet);

Splatter FindSplatter() { return HWY_DYNAMIC_DISPATCH(FindSplatter)(); }
Loop FindLoop(vm::Opcode op, DType type) { return HWY_DYNAMIC_DISPATCH(FindLoop)(op, type); }
const char* InstructionSet() { return HWY_DYNAMIC_DISPATCH(InstructionSet)(); }
void RuleOutAvx512() { hwy::DisableTargets(HWY_AVX3); }
}  // namespace npukit::host
#endif

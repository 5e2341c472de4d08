// Chains: a strip of several vectors goes through one instruction after another, and stays in the CPU's registers.
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "core/drivers/host/simd/chains.cc"
#include <hwy/foreach_target.h>
// Everything below is compiled once for each instruction set.
#include "core/drivers/host/simd/functions-inl.h"

HWY_BEFORE_NAMESPACE();
namespace npukit::host::HWY_NAMESPACE {
namespace {

using Floats = hn::ScalableTag<float>;
using Words = hn::ScalableTag<int32_t>;
using Vector = hn::Vec<Floats>;

constexpr size_t kStep = hn::MaxLanes(Floats());

template <class Op>
struct Holds {
  static HWY_INLINE Vector Apply(Floats d, Vector a, Vector b, Vector) {
    return hn::IfThenElseZero(Op::Apply(d, a, b), hn::BitCast(d, hn::Set(Words(), 1)));
  }
};

NPUKIT_VECTOR_OP(SelectOp, hn::IfThenElse(hn::RebindMask(d, hn::Eq(hn::BitCast(Words(), a), hn::Zero(Words()))), c, b));

// With kPartial, it is one vector that may reach past the end.
template <int kVectors, bool kPartial>
struct Strip {
  HWY_INLINE size_t lanes() const { return std::min(end - start, kStep); }
  HWY_INLINE Vector Read(const float* from) const {
    return kPartial ? hn::LoadN(Floats(), from, lanes()) : hn::LoadU(Floats(), from);
  }

  // The strip is argument number kHeld.
  template <class Op, int kArity, int kHeld>
  HWY_INLINE void Apply(const Link& link) {
    const Floats d;
    const auto [first, second] = link.others;
    const float* x = static_cast<const float*>(first.data) + (start & first.mask);
    const float* y = static_cast<const float*>(second.data) + (start & second.mask);
    const size_t x_step = kStep & first.mask, y_step = kStep & second.mask;
#pragma GCC unroll 8
    for (int i = 0; i < kVectors; ++i) {
      const Vector v = held[i], p = kArity > 1 ? Read(x + i * x_step) : v, q = kArity > 2 ? Read(y + i * y_step) : v;
      if constexpr (kArity == 1) {
        held[i] = Op::Apply(d, v);
      } else {
        held[i] = Op::Apply(d, kHeld == 0 ? v : p, kHeld == 0 ? p : kHeld == 1 ? v : q, kHeld == 2 ? v : q);
      }
    }
  }

  HWY_INLINE void Store(const Link& link) const {
    float* out = static_cast<float*>(const_cast<void*>(link.others[0].data)) + start;
#pragma GCC unroll 8
    for (int i = 0; i < kVectors; ++i) {
      kPartial ? hn::StoreN(held[i], Floats(), out, lanes()) : hn::StoreU(held[i], Floats(), out + i * kStep);
    }
  }

  // In pairs, which spoils the strip.
  HWY_INLINE Vector Sum() {
#pragma GCC unroll 8
    for (int i = kVectors - 1; i > 0; --i) held[(i - 1) / 2] = hn::Add(held[(i - 1) / 2], held[i]);
    return kPartial ? hn::IfThenElseZero(hn::FirstN(Floats(), lanes()), held[0]) : held[0];
  }

  size_t start, end;
  Vector held[kVectors];
};

NPUKIT_VECTOR_OP(OtherOp, (void(a), b));

// Does as many strips as fit, and returns where it stopped.
template <int kVectors, bool kPartial = false>
HWY_NOINLINE size_t RunStrips(std::span<const Link> links, size_t start, size_t count, Vector* sum,
                              Lookahead& lookahead) {
  Strip<kVectors, kPartial> s;
#pragma GCC unroll 8
  for (Vector& vector : s.held) vector = hn::Zero(Floats());
  for (s.start = start, s.end = count; s.start + (kPartial ? 1 : kVectors * kStep) <= count;
       s.start += kVectors * kStep) {
    lookahead.Advance(2 * kVectors * sizeof(Vector) / Lookahead::kLine);
    for (const Link& link : links) {
      switch (link.code) {
#define NPUKIT_LINK(op, held) case LinkCode(NPUKIT_OP_##op, held)
#define NPUKIT_APPLY(...)              \
  s.template Apply<__VA_ARGS__>(link); \
  break
        NPUKIT_LINK(LOAD, 0) : NPUKIT_APPLY(OtherOp, 2, 0);
        NPUKIT_LINK(STORE, 0) : s.Store(link);
        break;
        NPUKIT_LINK(NEG, 0) : NPUKIT_APPLY(NegOp, 1, 0);
        NPUKIT_LINK(ABS, 0) : NPUKIT_APPLY(AbsOp, 1, 0);
        NPUKIT_LINK(SQRT, 0) : NPUKIT_APPLY(SqrtOp, 1, 0);
        NPUKIT_LINK(EXP, 0) : NPUKIT_APPLY(ExpOp, 1, 0);
        NPUKIT_LINK(ERF, 0) : NPUKIT_APPLY(ErfOp, 1, 0);
        NPUKIT_LINK(ADD, 0) : NPUKIT_LINK(ADD, 1) : NPUKIT_APPLY(AddOp, 2, 0);
        NPUKIT_LINK(MUL, 0) : NPUKIT_LINK(MUL, 1) : NPUKIT_APPLY(MulOp, 2, 0);
        NPUKIT_LINK(AND, 0) : NPUKIT_LINK(AND, 1) : NPUKIT_APPLY(AndOp, 2, 0);
        NPUKIT_LINK(OR, 0) : NPUKIT_LINK(OR, 1) : NPUKIT_APPLY(OrOp, 2, 0);
        NPUKIT_LINK(EQ, 0) : NPUKIT_LINK(EQ, 1) : NPUKIT_APPLY(Holds<EqOp>, 2, 0);
        NPUKIT_LINK(NE, 0) : NPUKIT_LINK(NE, 1) : NPUKIT_APPLY(Holds<NeOp>, 2, 0);
        NPUKIT_LINK(FMA, 0) : NPUKIT_LINK(FMA, 1) : NPUKIT_APPLY(FmaOp, 3, 0);
        NPUKIT_LINK(FMA, 2) : NPUKIT_APPLY(FmaOp, 3, 2);
#define NPUKIT_EITHER_SIDE(op, Op, arity)          \
  NPUKIT_LINK(op, 0) : NPUKIT_APPLY(Op, arity, 0); \
  NPUKIT_LINK(op, 1) : NPUKIT_APPLY(Op, arity, 1)
        NPUKIT_EITHER_SIDE(SUB, SubOp, 2);
        NPUKIT_EITHER_SIDE(DIV, DivOp, 2);
        NPUKIT_EITHER_SIDE(MIN, MinOp, 2);  // The order decides the sign of a zero.
        NPUKIT_EITHER_SIDE(MAX, MaxOp, 2);
        NPUKIT_EITHER_SIDE(LT, Holds<LtOp>, 2);
        NPUKIT_EITHER_SIDE(LE, Holds<LeOp>, 2);
        NPUKIT_EITHER_SIDE(SELECT, SelectOp, 3);
        NPUKIT_LINK(SELECT, 2) : NPUKIT_APPLY(SelectOp, 3, 2);
#undef NPUKIT_EITHER_SIDE
#undef NPUKIT_APPLY
#undef NPUKIT_LINK
        default: __builtin_unreachable();
      }
    }
    if (sum) *sum = hn::Add(*sum, s.Sum());
  }
  return s.start;
}

float RunChain(std::span<const Link> links, size_t count, bool sums, Lookahead& lookahead) {
  Vector lanes = hn::Zero(Floats()), *sum = sums ? &lanes : nullptr;
  size_t done = 0;
  if (count >= 8 * kStep) done = RunStrips<8>(links, done, count, sum, lookahead);
  if (count >= done + 3 * kStep) done = RunStrips<3>(links, done, count, sum, lookahead);
  if (count >= done + kStep) done = RunStrips<1>(links, done, count, sum, lookahead);
  if (done < count) RunStrips<1, true>(links, done, count, sum, lookahead);
  return sums ? hn::ReduceSum(Floats(), lanes) : 0;
}

}  // namespace
}  // namespace npukit::host::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace npukit::host {
HWY_EXPORT(RunChain);

bool IsLink(vm::Opcode op, DType type) {
  if (op == NPUKIT_OP_AND || op == NPUKIT_OP_OR || op == NPUKIT_OP_SELECT) return ValueSize(type) == 4;
  constexpr vm::Opcode kOfFloats[] = {NPUKIT_OP_NEG, NPUKIT_OP_ABS, NPUKIT_OP_SQRT, NPUKIT_OP_EXP,
                                      NPUKIT_OP_ERF, NPUKIT_OP_ADD, NPUKIT_OP_SUB,  NPUKIT_OP_MUL,
                                      NPUKIT_OP_DIV, NPUKIT_OP_FMA, NPUKIT_OP_MIN,  NPUKIT_OP_MAX,
                                      NPUKIT_OP_EQ,  NPUKIT_OP_NE,  NPUKIT_OP_LT,   NPUKIT_OP_LE};
  return type == NPUKIT_FLOAT32 && std::ranges::count(kOfFloats, op);
}

float RunChain(std::span<const Link> links, size_t count, bool sums, Lookahead& lookahead) {
  return HWY_DYNAMIC_DISPATCH(RunChain)(links, count, sums, lookahead);
}
}  // namespace npukit::host
#endif

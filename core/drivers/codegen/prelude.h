// The text that follows a dialect's own prelude in every kernel.
//
// A dialect defines:
//   KERNEL, FUNCTION                  what comes before the type of a kernel of GROUP threads, and of a function
//   LONG_KERNEL                       as KERNEL, for one that needs many registers
//   GLOBAL, SHARED, IN_SHARED         a pointer to the device's memory, a group's array, and a pointer into one
//   ALIGNED(bytes)                    for a struct
//   THREAD, GROUP_ID                  the numbers of a thread in its group, and of the group
//   SHARED_BARRIER, GLOBAL_BARRIER    statements
//   WHERE_NEEDED(condition)           may skip the block after it, which holds barriers, unless the condition holds
//   SHUFFLE(value, mask)              the value of thread THREAD ^ mask, if it has `shuffle_bits`
//   from_float16, to_float16          conversions of bits
//   HAS_FLOAT64, HAS_TO_BFLOAT16      if it has `double`, and a `to_bfloat16` of its own
#pragma once

#include <string_view>

namespace npukit::codegen {

// Memory holds unsigned integers, which `decode_DTYPE` and `encode_DTYPE` convert. A bool is an int, 0 or 1.
inline constexpr std::string_view kPrelude = R"c(
#define UNROLLED _Pragma("unroll")
#define EACH(count) UNROLLED for (int i = 0; i < (count); ++i)

typedef struct { uint kind, reserved; long id, value, limit; } Fault;

// A thread keeps its first fault in registers, so that a check needs no branch, and reports it at its end.
FUNCTION int note(Fault* found, int counts, uint kind, long value, long limit) {
  if (counts && !found->kind) found->kind = kind, found->value = value, found->limit = limit;
  return 0;
}
FUNCTION void report(volatile GLOBAL Fault* fault, Fault found, long id) {
  if (found.kind && !fault->kind && atomic_cmpxchg(&fault->kind, 0u, found.kind) == 0)
    fault->id = id, fault->value = found.value, fault->limit = found.limit;
}
#define RAISE(kind, value, limit) note(&found, live, kind, value, limit)
#define INSIDE(at, count) ((ulong)(at) < (ulong)(count) || RAISE(2, at, count))

// The reciprocal has a multiplier in its low half, and a shift in its high half.
FUNCTION uint quotient32(uint a, long size, long reciprocal) { return (mul_hi(a, (uint)reciprocal) + a) >> (uint)(reciprocal >> 32); }
FUNCTION ulong quotient64(ulong a, long size, long reciprocal) { return (a | size) >> 31 ? a / size : quotient32(a, size, reciprocal); }

#ifndef HAS_TO_BFLOAT16
FUNCTION ushort to_bfloat16(float x) { return x != x ? 0x7FC0 : (as_uint(x) + 0x7FFF + (as_uint(x) >> 16 & 1)) >> 16; }
#endif
#define CODEC(dtype, Value, Stored, decoded, encoded) \
  FUNCTION Value decode_##dtype(Stored x) { return decoded; } \
  FUNCTION Stored encode_##dtype(Value x) { return encoded; }
CODEC(bool, int, uchar, x != 0, x)
CODEC(uint8, int, uchar, x, x)
CODEC(int8, int, uchar, (signed char)x, x)
CODEC(int16, int, ushort, (short)x, x)
CODEC(int32, int, uint, x, x)
CODEC(int64, long, ulong, x, x)
CODEC(float16, float, ushort, from_float16(x), to_float16(x))
CODEC(bfloat16, float, ushort, as_float((uint)x << 16), to_bfloat16(x))
CODEC(float32, float, uint, as_float(x), as_uint(x))
#ifdef HAS_FLOAT64
CODEC(float64, double, ulong, as_double(x), as_ulong(x))
#endif

FUNCTION long power(long base, long exponent) {
  if (exponent < 0) return base == 1 || base == -1 ? (exponent & 1 ? base : 1) : 0;
  ulong result = 1;
  for (ulong factor = base; exponent; exponent >>= 1, factor *= factor) result *= exponent & 1 ? factor : 1;
  return result;
}

FUNCTION int philox(ulong seed, ulong offset, ulong index) {
  uint k0 = seed, k1 = seed >> 32, w0 = offset, w1 = offset >> 32, w2 = index >> 2, w3 = index >> 34;
  EACH(10) {
    const uint left = mul_hi(0xD2511F53u, w0) ^ w3 ^ k1, right = mul_hi(0xCD9E8D57u, w2) ^ w1 ^ k0;
    w1 = 0xCD9E8D57u * w2, w3 = 0xD2511F53u * w0, w0 = right, w2 = left;
    k0 += 0x9E3779B9u, k1 += 0xBB67AE85u;
  }
  return index & 2 ? (index & 1 ? w3 : w2) : (index & 1 ? w1 : w0);
}
)c";

}  // namespace npukit::codegen

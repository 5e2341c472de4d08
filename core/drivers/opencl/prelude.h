// The OpenCL C that every generated kernel begins with.
#pragma once

namespace npukit::opencl {

// Memory holds unsigned integers, which `decode_DTYPE` and `encode_DTYPE` convert. A bool is an int, 0 or 1.
inline constexpr char kPrelude[] = R"cl(
#pragma OPENCL FP_CONTRACT OFF
#ifdef cl_khr_int64_base_atomics
#pragma OPENCL EXTENSION cl_khr_int64_base_atomics : enable
#endif

typedef struct { uint kind, reserved; long id, value, limit; } Fault;

static int report(__global Fault* fault, long id, uint kind, long value, long limit) {
  if (fault && atomic_cmpxchg(&fault->kind, 0, kind) == 0) fault->id = id, fault->value = value, fault->limit = limit;
  return 0;
}
#define RAISE(kind, value, limit) report(fault, ID, kind, value, limit)
#define INSIDE(at, count) ((ulong)(at) < (ulong)(count) || RAISE(2, at, count))

// A GPU divides 32 bits several times as fast.
static long quotient(long a, long b) { return (a | b) >> 32 ? a / b : (long)((uint)a / (uint)b); }

#define CODEC(dtype, Value, Stored, decoded, encoded) \
  static Value decode_##dtype(Stored x) { return decoded; } \
  static Stored encode_##dtype(Value x) { return encoded; }
static ushort to_half(float x) { ushort bits; vstore_half_rte(x, 0, (half*)&bits); return bits; }
CODEC(bool, int, uchar, x != 0, x)
CODEC(uint8, int, uchar, x, x)
CODEC(int8, int, uchar, as_char(x), x)
CODEC(int16, int, ushort, as_short(x), x)
CODEC(int32, int, uint, as_int(x), x)
CODEC(int64, long, ulong, as_long(x), x)
CODEC(float16, float, ushort, vload_half(0, (half*)&x), to_half(x))
CODEC(bfloat16, float, ushort, as_float((uint)x << 16), x != x ? 0x7FC0 : (as_uint(x) + 0x7FFF + (as_uint(x) >> 16 & 1)) >> 16)
CODEC(float32, float, uint, as_float(x), as_uint(x))
#ifdef cl_khr_fp64
#pragma OPENCL EXTENSION cl_khr_fp64 : enable
CODEC(float64, double, ulong, as_double(x), as_ulong(x))
#endif

static long power(long base, long exponent) {
  if (exponent < 0) return base == 1 || base == -1 ? (exponent & 1 ? base : 1) : 0;
  ulong result = 1;
  for (ulong factor = base; exponent; exponent >>= 1, factor *= factor) result *= exponent & 1 ? factor : 1;
  return result;
}

static int philox(ulong seed, ulong offset, ulong index) {
  uint k0 = seed, k1 = seed >> 32, w0 = offset, w1 = offset >> 32, w2 = index >> 2, w3 = index >> 34;
  for (int turn = 0; turn < 10; ++turn, k0 += 0x9E3779B9u, k1 += 0xBB67AE85u) {
    const ulong left = (ulong)0xD2511F53u * w0, right = (ulong)0xCD9E8D57u * w2;
    w0 = right >> 32 ^ w1 ^ k0, w1 = right, w2 = left >> 32 ^ w3 ^ k1, w3 = left;
  }
  return index & 2 ? (index & 1 ? w3 : w2) : (index & 1 ? w1 : w0);
}
)cl";

}  // namespace npukit::opencl

// CUDA C++ for g++. It follows machine.h, and like it includes no header, since it is parsed for every program.
// Only the overloads that CUDA has are here, so that what NVRTC would refuse is mostly refused too.
typedef unsigned long size_t;
typedef long ptrdiff_t;

#define __global__
#define __device__
#define __host__
#define __constant__
#define __grid_constant__
#define __forceinline__ inline __attribute__((always_inline))
#define __noinline__ __attribute__((noinline))
#define __launch_bounds__(...)
#define __align__(bytes) __attribute__((aligned(bytes)))
#define __builtin_assume(condition) ((void)0)
// One block runs at a time.
#define __shared__ static
#define NPUKIT_EXPORT extern "C" __attribute__((visibility("default")))

namespace npukit_double {

using namespace npukit::cuda::doubles;

extern "C" __attribute__((visibility("hidden"))) char __bss_start[], _end[];
#ifdef NPUKIT_HAS_DYNAMIC_SHARED
alignas(1024) static char dynamic_shared[kMostDynamicSharedBytes];
#else
constexpr char* dynamic_shared = nullptr;
#endif

NPUKIT_EXPORT ModuleInfo npukit_module;
ModuleInfo npukit_module = {nullptr, __bss_start, _end, dynamic_shared};

template <class Function>
struct Parameters;
template <class... Types>
struct Parameters<void(Types...)> {
  static constexpr unsigned kCount = sizeof...(Types);
  static constexpr unsigned kSizes[] = {sizeof(Types)..., 0};
  static constexpr unsigned kAlignments[] = {alignof(Types)..., 0};

  template <auto kKernel, size_t... kPlaces>
  static void Call(void** arguments) {
    kKernel(*static_cast<Types*>(arguments[kPlaces])...);
  }
};

template <class Function, Function* kKernel, size_t kCount = Parameters<Function>::kCount>
constexpr KernelInfo Describe(unsigned most_threads = 1024, unsigned = 0) {
  using Its = Parameters<Function>;
  return {Its::template Call<kKernel, __integer_pack(kCount)...>, most_threads, kCount, Its::kSizes, Its::kAlignments};
}

__forceinline__ Machine& machine() { return *npukit_module.machine; }

inline unsigned Lane() {
  const Machine& now = machine();
  return (now.thread.x + now.block_size.x * (now.thread.y + now.block_size.y * now.thread.z)) % 32;
}

template <class T>
unsigned long Bits(T value) {
  unsigned long bits = 0;
  __builtin_memcpy(&bits, &value, sizeof value);
  return bits;
}

template <class T>
T Shuffle(unsigned mask, T value, unsigned source) {
  const unsigned long bits = machine().meet(WarpCall::kShuffle, mask, Bits(value), source);
  __builtin_memcpy(&value, &bits, sizeof value);
  return value;
}

// The lane `wanted` if it lies between `least` and the end of the caller's group of `width`, or else the caller's.
inline unsigned Within(int wanted, int least, int width) {
  const int end = (Lane() | (width - 1)) + 1;
  return wanted >= least && wanted < end ? wanted : Lane();
}

// A GPU's conversions saturate.
template <class Integer>
Integer Saturate(double value, Integer least, Integer greatest) {
  if (value != value) {
    return sizeof(Integer) == 8 ? least : 0;
  }
  return value <= least ? least : value >= greatest ? greatest : Integer(value);
}

}  // namespace npukit_double

// What -fsanitize=alignment calls.
extern "C" __attribute__((no_sanitize("alignment"))) void __ubsan_handle_type_mismatch_v1_abort(void* place, void*) {
  npukit_double::machine().misalign(static_cast<int*>(place)[2]);
  __builtin_unreachable();
}

#define threadIdx (npukit_double::machine().thread)
#define blockIdx (npukit_double::machine().block)
#define blockDim (npukit_double::machine().block_size)
#define gridDim (npukit_double::machine().grid_size)
constexpr int warpSize = 32;

// Vectors

#define NPUKIT_VECTORS(name, T)                                                \
  struct alignas(2 * sizeof(T)) name##2 { T x, y; };                           \
  struct alignas(sizeof(T) < 4 ? 4 * sizeof(T) : 16) name##4 { T x, y, z, w; }; \
  inline name##2 make_##name##2(T x, T y) { return {x, y}; }                   \
  inline name##4 make_##name##4(T x, T y, T z, T w) { return {x, y, z, w}; }
NPUKIT_VECTORS(uchar, unsigned char)
NPUKIT_VECTORS(ushort, unsigned short)
NPUKIT_VECTORS(int, int)
NPUKIT_VECTORS(uint, unsigned)
NPUKIT_VECTORS(longlong, long long)
NPUKIT_VECTORS(ulonglong, unsigned long long)
NPUKIT_VECTORS(float, float)
NPUKIT_VECTORS(double, double)

template <class T>
T __ldg(const T* address) { return *address; }

// Blocks and warps

inline void __syncthreads(int line = __builtin_LINE()) { npukit_double::machine().barrier(line); }
inline void __trap() { npukit_double::machine().trap(); }
inline void __threadfence_block() { asm volatile("" ::: "memory"); }
inline void __threadfence() { asm volatile("" ::: "memory"); }
inline void __threadfence_system() { asm volatile("" ::: "memory"); }

inline void __syncwarp(unsigned mask = ~0u) {
  npukit_double::machine().meet(npukit_double::WarpCall::kSync, mask, 0, 0);
}
inline unsigned __ballot_sync(unsigned mask, int holds) {
  return npukit_double::machine().meet(npukit_double::WarpCall::kBallot, mask, holds != 0, 0);
}
inline int __any_sync(unsigned mask, int holds) { return __ballot_sync(mask, holds) != 0; }
inline int __all_sync(unsigned mask, int holds) { return __ballot_sync(mask, !holds) == 0; }

#define NPUKIT_WARP_CALLS(T)                                                                      \
  inline T __shfl_sync(unsigned mask, T value, int source, int width = 32) {                      \
    using namespace npukit_double;                                                                \
    return Shuffle(mask, value, (Lane() & -width) | (source & (width - 1)));                      \
  }                                                                                               \
  inline T __shfl_up_sync(unsigned mask, T value, unsigned delta, int width = 32) {               \
    using namespace npukit_double;                                                                \
    return Shuffle(mask, value, Within(Lane() - delta % 32, Lane() & -width, width));             \
  }                                                                                               \
  inline T __shfl_down_sync(unsigned mask, T value, unsigned delta, int width = 32) {             \
    using namespace npukit_double;                                                                \
    return Shuffle(mask, value, Within(Lane() + delta % 32, 0, width));                           \
  }                                                                                               \
  inline T __shfl_xor_sync(unsigned mask, T value, int flipped, int width = 32) {                 \
    using namespace npukit_double;                                                                \
    return Shuffle(mask, value, Within(Lane() ^ (flipped & 31), 0, width));                       \
  }                                                                                               \
  inline unsigned __match_any_sync(unsigned mask, T value) {                                      \
    using namespace npukit_double;                                                                \
    return machine().meet(WarpCall::kMatch, mask, Bits(value), 0);                                \
  }
NPUKIT_WARP_CALLS(int)
NPUKIT_WARP_CALLS(unsigned)
NPUKIT_WARP_CALLS(long)
NPUKIT_WARP_CALLS(unsigned long)
NPUKIT_WARP_CALLS(long long)
NPUKIT_WARP_CALLS(unsigned long long)
NPUKIT_WARP_CALLS(float)
NPUKIT_WARP_CALLS(double)

// Atomics. Threads change only at a barrier or a warp's call, so plain code is atomic.

#define NPUKIT_ATOMIC(name, T, result) \
  inline T name(T* address, T value) { \
    const T old = *address;            \
    *address = result;                 \
    return old;                        \
  }
#define NPUKIT_COMPARE_AND_SWAP(T)                      \
  inline T atomicCAS(T* address, T expected, T value) { \
    const T old = *address;                             \
    if (old == expected) {                              \
      *address = value;                                 \
    }                                                   \
    return old;                                         \
  }
#define NPUKIT_EXTREMES(T)                                \
  NPUKIT_ATOMIC(atomicMin, T, old < value ? old : value)  \
  NPUKIT_ATOMIC(atomicMax, T, old > value ? old : value)
#define NPUKIT_BITWISE(T)                    \
  NPUKIT_ATOMIC(atomicAnd, T, old & value)   \
  NPUKIT_ATOMIC(atomicOr, T, old | value)    \
  NPUKIT_ATOMIC(atomicXor, T, old ^ value)
#define NPUKIT_INTEGER_ATOMICS(T)                              \
  NPUKIT_ATOMIC(atomicAdd, T, (unsigned long long)old + value) \
  NPUKIT_ATOMIC(atomicExch, T, value)                          \
  NPUKIT_EXTREMES(T) NPUKIT_BITWISE(T) NPUKIT_COMPARE_AND_SWAP(T)
NPUKIT_INTEGER_ATOMICS(int)
NPUKIT_INTEGER_ATOMICS(unsigned)
NPUKIT_INTEGER_ATOMICS(unsigned long long)
NPUKIT_EXTREMES(long long)
NPUKIT_BITWISE(long long)
NPUKIT_COMPARE_AND_SWAP(unsigned short)
NPUKIT_ATOMIC(atomicSub, int, unsigned(old) - value)
NPUKIT_ATOMIC(atomicSub, unsigned, old - value)
NPUKIT_ATOMIC(atomicInc, unsigned, old >= value ? 0 : old + 1)
NPUKIT_ATOMIC(atomicExch, float, value)
NPUKIT_ATOMIC(atomicAdd, float, old + value)
NPUKIT_ATOMIC(atomicAdd, double, old + value)

// Integers and bits

#define NPUKIT_MIN_AND_MAX(T)                      \
  inline T min(T a, T b) { return a < b ? a : b; } \
  inline T max(T a, T b) { return a > b ? a : b; }
NPUKIT_MIN_AND_MAX(int)
NPUKIT_MIN_AND_MAX(unsigned)
NPUKIT_MIN_AND_MAX(long)
NPUKIT_MIN_AND_MAX(unsigned long)
NPUKIT_MIN_AND_MAX(long long)
NPUKIT_MIN_AND_MAX(unsigned long long)
inline unsigned min(unsigned a, int b) { return min(a, unsigned(b)); }
inline unsigned min(int a, unsigned b) { return min(unsigned(a), b); }
inline unsigned max(unsigned a, int b) { return max(a, unsigned(b)); }
inline unsigned max(int a, unsigned b) { return max(unsigned(a), b); }
inline int abs(int a) { return a < 0 ? 0u - a : a; }
inline long abs(long a) { return a < 0 ? 0ul - a : a; }
inline long long abs(long long a) { return a < 0 ? 0ull - a : a; }
inline long long llabs(long long a) { return abs(a); }

inline unsigned __umulhi(unsigned a, unsigned b) { return (unsigned long)a * b >> 32; }
inline unsigned long long __umul64hi(unsigned long long a, unsigned long long b) {
  return (unsigned __int128)a * b >> 64;
}
inline int __popc(unsigned a) { return __builtin_popcount(a); }
inline int __popcll(unsigned long long a) { return __builtin_popcountll(a); }
inline int __clz(int a) { return a ? __builtin_clz(a) : 32; }
inline int __clzll(long long a) { return a ? __builtin_clzll(a) : 64; }
inline int __ffs(int a) { return __builtin_ffs(a); }
inline int __ffsll(long long a) { return __builtin_ffsll(a); }

inline int __float_as_int(float a) { return __builtin_bit_cast(int, a); }
inline unsigned __float_as_uint(float a) { return __builtin_bit_cast(unsigned, a); }
inline float __int_as_float(int a) { return __builtin_bit_cast(float, a); }
inline float __uint_as_float(unsigned a) { return __builtin_bit_cast(float, a); }
inline long long __double_as_longlong(double a) { return __builtin_bit_cast(long long, a); }
inline double __longlong_as_double(long long a) { return __builtin_bit_cast(double, a); }
inline int __double2int_rz(double a) { return npukit_double::Saturate(a, -__INT_MAX__ - 1, __INT_MAX__); }
inline long long __double2ll_rz(double a) {
  return npukit_double::Saturate(a, -__LONG_LONG_MAX__ - 1, __LONG_LONG_MAX__);
}
inline int __float2int_rz(float a) { return __double2int_rz(a); }
inline long long __float2ll_rz(float a) { return __double2ll_rz(a); }

extern "C" void* memcpy(void*, const void*, size_t);
extern "C" void* memset(void*, int, size_t);
extern "C" int printf(const char*, ...);

// Floats

#define NPUKIT_UNARY(name)                                        \
  extern "C" double name(double) noexcept;                        \
  extern "C" float name##f(float) noexcept;                       \
  inline float name(float a) { return __builtin_##name##f(a); }
#define NPUKIT_BINARY(name)                                                   \
  extern "C" double name(double, double) noexcept;                            \
  extern "C" float name##f(float, float) noexcept;                            \
  inline float name(float a, float b) { return __builtin_##name##f(a, b); }
NPUKIT_UNARY(fabs) NPUKIT_UNARY(floor) NPUKIT_UNARY(ceil) NPUKIT_UNARY(trunc) NPUKIT_UNARY(round) NPUKIT_UNARY(rint)
NPUKIT_UNARY(nearbyint) NPUKIT_UNARY(sqrt) NPUKIT_UNARY(cbrt) NPUKIT_UNARY(exp) NPUKIT_UNARY(exp2) NPUKIT_UNARY(expm1)
NPUKIT_UNARY(log) NPUKIT_UNARY(log2) NPUKIT_UNARY(log10) NPUKIT_UNARY(log1p) NPUKIT_UNARY(sin) NPUKIT_UNARY(cos)
NPUKIT_UNARY(tan) NPUKIT_UNARY(asin) NPUKIT_UNARY(acos) NPUKIT_UNARY(atan) NPUKIT_UNARY(sinh) NPUKIT_UNARY(cosh)
NPUKIT_UNARY(tanh) NPUKIT_UNARY(asinh) NPUKIT_UNARY(acosh) NPUKIT_UNARY(atanh) NPUKIT_UNARY(erf) NPUKIT_UNARY(erfc)
NPUKIT_UNARY(lgamma) NPUKIT_UNARY(tgamma)
NPUKIT_BINARY(fmin) NPUKIT_BINARY(fmax) NPUKIT_BINARY(fmod) NPUKIT_BINARY(pow) NPUKIT_BINARY(atan2)
NPUKIT_BINARY(hypot) NPUKIT_BINARY(copysign) NPUKIT_BINARY(nextafter)

extern "C" double fma(double, double, double) noexcept;
extern "C" float fmaf(float, float, float) noexcept;
extern "C" double ldexp(double, int) noexcept;
extern "C" float ldexpf(float, int) noexcept;
inline float fma(float a, float b, float c) { return fmaf(a, b, c); }
inline float ldexp(float a, int exponent) { return ldexpf(a, exponent); }
inline float rsqrtf(float a) { return 1 / sqrtf(a); }

#define NPUKIT_FLOAT_OVERLOADS(T)                            \
  inline T abs(T a) { return fabs(a); }                      \
  inline T min(T a, T b) { return fmin(a, b); }              \
  inline T max(T a, T b) { return fmax(a, b); }              \
  inline T rsqrt(T a) { return 1 / sqrt(a); }                \
  inline bool isnan(T a) { return __builtin_isnan(a); }      \
  inline bool isinf(T a) { return __builtin_isinf(a); }      \
  inline bool isfinite(T a) { return __builtin_isfinite(a); } \
  inline bool signbit(T a) { return __builtin_signbit(a); }
NPUKIT_FLOAT_OVERLOADS(float)
NPUKIT_FLOAT_OVERLOADS(double)

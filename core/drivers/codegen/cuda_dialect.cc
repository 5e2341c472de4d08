#include "core/drivers/codegen/dialect.h"

namespace npukit::codegen {
namespace {

// It includes no header, since NVRTC may be installed without any.
constexpr std::string_view kCudaPrelude = R"cu(
typedef unsigned char uchar;
typedef unsigned short ushort;
typedef unsigned int uint;
typedef unsigned long ulong;
typedef unsigned long long Wide;
#define HAS_FLOAT64

#define KERNEL extern "C" __global__ __launch_bounds__(GROUP)
// Without the second bound, ptxas spills a few registers to fit one more block on a multiprocessor.
#define LONG_KERNEL extern "C" __global__ __launch_bounds__(GROUP, 1)
#define FUNCTION static __device__ __forceinline__
#define GLOBAL
#define SHARED __shared__
#define IN_SHARED
#define ALIGNED(bytes) __align__(bytes)
#define THREAD threadIdx.x
#define GROUP_ID blockIdx.x
#define SHARED_BARRIER __syncthreads()
#define GLOBAL_BARRIER __syncthreads()
#define WHERE_NEEDED(condition) if (condition)
#define SHUFFLE(value, mask) __shfl_xor_sync(0xFFFFFFFFu, value, mask)

FUNCTION float as_float(uint x) { return __uint_as_float(x); }
FUNCTION double as_double(ulong x) { return __longlong_as_double(x); }
FUNCTION uint as_uint(float x) { return __float_as_uint(x); }
FUNCTION ulong as_ulong(double x) { return __double_as_longlong(x); }
FUNCTION uint mul_hi(uint a, uint b) { return __umulhi(a, b); }
FUNCTION uint atomic_cmpxchg(volatile uint* at, uint old, uint x) { return atomicCAS((uint*)at, old, x); }
FUNCTION ulong atom_cmpxchg(volatile ulong* at, ulong old, ulong x) { return atomicCAS((Wide*)at, (Wide)old, (Wide)x); }

#ifdef __CUDA_ARCH__
FUNCTION float from_float16(ushort bits) { float x; asm("cvt.f32.f16 %0, %1;" : "=f"(x) : "h"(bits)); return x; }
FUNCTION ushort to_float16(float x) { ushort bits; asm("cvt.rn.f16.f32 %0, %1;" : "=h"(bits) : "f"(x)); return bits; }
#if __CUDA_ARCH__ >= 800
#define HAS_TO_BFLOAT16
FUNCTION ushort to_bfloat16(float x) { ushort bits; asm("cvt.rn.bf16.f32 %0, %1;" : "=h"(bits) : "f"(x)); return bits; }
#endif
#else
FUNCTION float from_float16(ushort bits) { return __builtin_bit_cast(_Float16, bits); }
FUNCTION ushort to_float16(float x) { return __builtin_bit_cast(ushort, (_Float16)x); }
#endif
)cu";

constexpr NativeAtomic kCudaAtomics[] = {
    {NPUKIT_INT32, NPUKIT_SUM, "atomicAdd($0, (uint)$1)"},
    {NPUKIT_INT32, NPUKIT_LEAST, "atomicMin((int*)$0, $1)"},
    {NPUKIT_INT32, NPUKIT_GREATEST, "atomicMax((int*)$0, $1)"},
    {NPUKIT_INT32, NPUKIT_PARITY, "atomicXor($0, (uint)$1)"},
    {NPUKIT_INT64, NPUKIT_SUM, "atomicAdd((Wide*)$0, (Wide)$1)"},
    {NPUKIT_INT64, NPUKIT_LEAST, "atomicMin((long long*)$0, (long long)$1)"},
    {NPUKIT_INT64, NPUKIT_GREATEST, "atomicMax((long long*)$0, (long long)$1)"},
    {NPUKIT_INT64, NPUKIT_PARITY, "atomicXor((Wide*)$0, (Wide)$1)"},
    {NPUKIT_FLOAT32, NPUKIT_SUM, "atomicAdd((float*)$0, $1)"},
    {NPUKIT_FLOAT64, NPUKIT_SUM, "atomicAdd((double*)$0, $1)"},
};

}  // namespace

const Dialect kCuda = {
    .prelude = kCudaPrelude,
    .float32_suffix = "f",
    .shuffle_bits = 5,
    .passes_addresses = true,
    .has_tables = false,
    .atomics = kCudaAtomics,
};

}  // namespace npukit::codegen

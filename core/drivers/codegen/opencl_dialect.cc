#include "core/drivers/codegen/dialect.h"

namespace npukit::codegen {
namespace {

constexpr std::string_view kOpenClPrelude = R"cl(
#pragma OPENCL FP_CONTRACT OFF
#ifdef cl_khr_int64_base_atomics
#pragma OPENCL EXTENSION cl_khr_int64_base_atomics : enable
#endif
#ifdef cl_khr_fp64
#pragma OPENCL EXTENSION cl_khr_fp64 : enable
#define HAS_FLOAT64
#endif

#define KERNEL __kernel __attribute__((reqd_work_group_size(GROUP, 1, 1)))
#define LONG_KERNEL KERNEL
#define FUNCTION static
#define GLOBAL __global
#define SHARED __local
#define IN_SHARED __local
#define ALIGNED(bytes) __attribute__((aligned(bytes)))
#define THREAD get_local_id(0)
#define GROUP_ID get_group_id(0)
#define SHARED_BARRIER barrier(CLK_LOCAL_MEM_FENCE)
#define GLOBAL_BARRIER barrier(CLK_GLOBAL_MEM_FENCE)
// A compiler for CPUs copies all the code that follows a conditional barrier.
#define WHERE_NEEDED(condition)

static float from_float16(ushort bits) { return vload_half(0, (half*)&bits); }
static ushort to_float16(float x) { ushort bits; vstore_half_rte(x, 0, (half*)&bits); return bits; }
)cl";

constexpr NativeAtomic kOpenClAtomics[] = {
    {NPUKIT_INT32, NPUKIT_SUM, "atomic_add($0, (uint)$1)"},
    {NPUKIT_INT32, NPUKIT_LEAST, "atomic_min((GLOBAL int*)$0, $1)"},
    {NPUKIT_INT32, NPUKIT_GREATEST, "atomic_max((GLOBAL int*)$0, $1)"},
    {NPUKIT_INT32, NPUKIT_PARITY, "atomic_xor($0, (uint)$1)"},
    {NPUKIT_INT64, NPUKIT_SUM, "atom_add($0, (ulong)$1)"},
};

}  // namespace

const Dialect kOpenCl = {
    .prelude = kOpenClPrelude,
    .float32_suffix = "",
    .shuffle_bits = 0,
    .passes_addresses = false,
    .has_tables = true,
    .atomics = kOpenClAtomics,
};

}  // namespace npukit::codegen

#pragma once

namespace npukit::cuda {

inline constexpr char kSource[] = R"(
struct Fault { unsigned kind, reserved; unsigned long long launch_id; long long value, limit; };
struct Term { char unused; long long factor; int addend; };

extern "C" __global__ void affine(int* data, const __grid_constant__ Term term) {
  int& element = data[blockIdx.x * blockDim.x + threadIdx.x];
  element = element * term.factor + term.addend;
}

extern "C" __global__ void fail(Fault* fault, long long value) {
  if (*(volatile unsigned*)&fault->kind == 0 && atomicCAS(&fault->kind, 0u, 1u) == 0) {
    fault->launch_id = 7;
    fault->value = value;
    fault->limit = 3;
  }
}

#define KERNEL(name) extern "C" __global__ __launch_bounds__(2 * 64) void name
KERNEL(sum)(const int* data, int* total) {
  __shared__ int parts[4];
  int value = data[blockIdx.x * 128 + threadIdx.x];
  for (int step = 16; step > 0; step /= 2) value += __shfl_xor_sync(~0u, value, step);
  if (threadIdx.x % 32 == 0) parts[threadIdx.x / 32] = value;
  __syncthreads();
  if (threadIdx.x == 0) atomicAdd(total, parts[0] + parts[1] + parts[2] + parts[3]);
}

extern "C" __global__ void reverse(int* data, int count) {
  extern __shared__ __align__(16) int kept[];
  for (int i = threadIdx.x; i < count; i += blockDim.x) kept[i] = data[i];
  __syncthreads();
  for (int i = threadIdx.x; i < count; i += blockDim.x) data[i] = kept[count - 1 - i];
}

extern "C" __global__ void lanes(int* out) {
  const int lane = threadIdx.x + 8 * threadIdx.y;
  out += 6 * lane;
  out[0] = __shfl_sync(~0u, lane, 3, 8);
  out[1] = __shfl_up_sync(~0u, lane, 2, 16);
  out[2] = __shfl_down_sync(~0u, double(lane), 2, 16);
  out[3] = __ballot_sync(~0u, lane < 5);
  out[4] = __match_any_sync(~0u, lane / 4);
  out[5] = lane < 16 ? __shfl_sync(0xFFFFu, lane, 1) : __shfl_sync(0xFFFF0000u, lane, 30);
}

extern "C" __global__ void unfused(float* x) { x[0] = x[0] * x[0] - x[1]; }
)";

}  // namespace npukit::cuda

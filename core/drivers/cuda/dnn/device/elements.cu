// The dtypes, and access to them. It follows arguments.h.
using namespace npukit::cuda::dnn;

struct float16 {
  unsigned short bits;
};
struct bfloat16 {
  unsigned short bits;
};
using float32 = float;
using float64 = double;

__device__ inline float MinusInfinity() { return __uint_as_float(0xFF800000u); }

__device__ inline float ToFloat(float x) { return x; }
__device__ inline float ToFloat(double x) { return float(x); }
__device__ inline float ToFloat(bfloat16 x) { return __uint_as_float(unsigned(x.bits) << 16); }

__device__ inline void Store(float& target, float x) { target = x; }

__device__ inline void Store(bfloat16& target, float x) {
  const unsigned bits = __float_as_uint(x);
  const unsigned nearest_even = (bits + 0x7FFFu + (bits >> 16 & 1u)) >> 16;
  target.bits = x != x ? 0x7FC0u : nearest_even;
}

#ifdef __CUDA_ARCH__
__device__ inline float ToFloat(float16 x) {
  float wide;
  asm("cvt.f32.f16 %0, %1;" : "=f"(wide) : "h"(x.bits));
  return wide;
}
__device__ inline void Store(float16& target, float x) { asm("cvt.rn.f16.f32 %0, %1;" : "=h"(target.bits) : "f"(x)); }
#else
inline float ToFloat(float16 x) { return __builtin_bit_cast(_Float16, x.bits); }
inline void Store(float16& target, float x) { target.bits = __builtin_bit_cast(unsigned short, _Float16(x)); }
#endif

template <class Element>
__device__ inline Element& At(const Heads& tensor, long long batch, long long head, long long row, long long column) {
  const long long* strides = tensor.strides;
  return static_cast<Element*>(
      tensor.first)[batch * strides[0] + head * strides[1] + row * strides[2] + column * strides[3]];
}

// Bare loops, whose speed is the most that one core of this machine can do. `npukit bench` compares kernels with them.
#include <cstdint>

namespace {

using Vector4 [[gnu::vector_size(16)]] = float;
using Vector8 [[gnu::vector_size(32)]] = float;
using Vector16 [[gnu::vector_size(64)]] = float;

template <class Vector>
struct Loops {
  static constexpr int kLanes = sizeof(Vector) / sizeof(float);
  static constexpr int kChains = 12;  // Enough to hide the latency of two units.
  static constexpr int kOperationsPerFma = 2;

  [[gnu::always_inline]] static float Compute(int64_t operations, float factor) {
    Vector sums[kChains];
    for (int i = 0; i < kChains; ++i) {
      sums[i] = Vector{} + float(i);
    }
    for (int64_t done = 0; done < operations; done += kOperationsPerFma * kLanes * kChains) {
#pragma GCC unroll 12
      for (Vector& sum : sums) {
        sum = sum * factor + factor;
      }
    }
    for (int i = 1; i < kChains; ++i) {
      sums[0] += sums[i];
    }
    return sums[0][0];
  }

  [[gnu::always_inline]] static float Move(float* out, const float* a, const float* b, int64_t count) {
    constexpr int kAtOnce = 4;
    Vector sums[kAtOnce] = {};
    for (int64_t i = 0; i + kAtOnce * kLanes <= count;) {
#pragma GCC unroll 4
      for (Vector& sum : sums) {
        Vector x = *reinterpret_cast<const Vector*>(a + i);
        if (b) {
          x += *reinterpret_cast<const Vector*>(b + i);
        }
        if (out) {
          *reinterpret_cast<Vector*>(out + i) = x;
        } else {
          sum += x;
        }
        i += kLanes;
      }
    }
    return (sums[0] + sums[1] + sums[2] + sums[3])[0];
  }
};

#define NPUKIT_VERSION(isa, lanes)                                                             \
  [[gnu::target(isa)]] float Compute(int64_t operations, float factor) {                       \
    return Loops<Vector##lanes>::Compute(operations, factor);                                  \
  }                                                                                            \
  [[gnu::target(isa)]] float Move(float* out, const float* a, const float* b, int64_t count) { \
    return Loops<Vector##lanes>::Move(out, a, b, count);                                       \
  }

NPUKIT_VERSION("default", 4)
NPUKIT_VERSION("fma", 8)
NPUKIT_VERSION("avx512f", 16)

}  // namespace

extern "C" {
// Both return something of their work, so that the compiler keeps it.
[[gnu::visibility("default")]] float npukit_compute(int64_t operations, float factor);
// Reads `a`, and `b` unless it is null, and writes `out` unless it is null. All are aligned to 64 bytes.
[[gnu::visibility("default")]] float npukit_move(float* out, const float* a, const float* b, int64_t count, int times);
}

float npukit_compute(int64_t operations, float factor) { return Compute(operations, factor); }

float npukit_move(float* out, const float* a, const float* b, int64_t count, int times) {
  float total = 0;
  for (int i = 0; i < times; ++i) {
    total += Move(out, a, b, count);
    asm volatile("" ::: "memory");
  }
  return total;
}

/* A stand-in for a chip's library of kernels. Each takes contiguous arrays. There are no strides, no gathers, no
 * float64 and no way to add a kernel. */
#ifndef LIBRARY_H_
#define LIBRARY_H_

#include <math.h>
#include <stdint.h>

typedef uint8_t flag;

/* An elementwise kernel has `rows` elements, and ignores `length`. */
typedef void chip_kernel(int64_t rows, int64_t length, void* out, void* const* inputs);

#define A(Type) (((const Type*)in[0])[i])
#define B(Type) (((const Type*)in[1])[i])
#define C(Type) (((const Type*)in[2])[i])

#define ELEMENTWISE(name, Out, result)                                         \
  static void name(int64_t rows, int64_t length, void* out, void* const* in) { \
    for (int64_t i = 0; i < rows; ++i) ((Out*)out)[i] = (result);              \
  }

#define REDUCTION(name, Out, Total, identity, step)                               \
  static void name(int64_t rows, int64_t length, void* out, void* const* in) {    \
    for (int64_t row = 0; row < rows; ++row) {                                    \
      Total total = (identity);                                                   \
      for (int64_t i = row * length; i < (row + 1) * length; ++i) total = (step); \
      ((Out*)out)[row] = total;                                                   \
    }                                                                             \
  }

/* `Wrapping` is the type whose arithmetic cannot overflow. */
#define ARITHMETIC(suffix, T, Wrapping, Total, lowest, highest)                           \
  ELEMENTWISE(fill_##suffix, T, *(const T*)in[0])                                         \
  ELEMENTWISE(neg_##suffix, T, -(Wrapping)A(T))                                           \
  ELEMENTWISE(add_##suffix, T, (Wrapping)A(T) + B(T))                                     \
  ELEMENTWISE(sub_##suffix, T, (Wrapping)A(T) - B(T))                                     \
  ELEMENTWISE(mul_##suffix, T, (Wrapping)A(T) * B(T))                                     \
  ELEMENTWISE(fma_##suffix, T, (Wrapping)A(T) * B(T) + C(T))                              \
  ELEMENTWISE(max_##suffix, T, A(T) != A(T) || A(T) > B(T) ? A(T) : B(T))                 \
  ELEMENTWISE(eq_##suffix, flag, A(T) == B(T))                                            \
  ELEMENTWISE(ne_##suffix, flag, A(T) != B(T))                                            \
  ELEMENTWISE(lt_##suffix, flag, A(T) < B(T))                                             \
  ELEMENTWISE(le_##suffix, flag, A(T) <= B(T))                                            \
  ELEMENTWISE(select_##suffix, T, A(flag) ? B(T) : C(T))                                  \
  ELEMENTWISE(from_flag_##suffix, T, A(flag) != 0)                                        \
  ELEMENTWISE(to_flag_##suffix, flag, A(T) != 0)                                          \
  REDUCTION(sum_##suffix, T, Total, 0, total + A(T))                                      \
  REDUCTION(least_##suffix, T, T, highest, total != total || total < A(T) ? total : A(T)) \
  REDUCTION(greatest_##suffix, T, T, lowest, total != total || total > A(T) ? total : A(T))

ARITHMETIC(f32, float, float, double, -INFINITY, INFINITY)
ARITHMETIC(i32, int32_t, uint32_t, uint32_t, INT32_MIN, INT32_MAX)
ARITHMETIC(i64, int64_t, uint64_t, uint64_t, INT64_MIN, INT64_MAX)

ELEMENTWISE(div_f32, float, A(float) / B(float))
ELEMENTWISE(pow_f32, float, powf(A(float), B(float)))
ELEMENTWISE(abs_f32, float, fabsf(A(float)))
ELEMENTWISE(sqrt_f32, float, sqrtf(A(float)))
ELEMENTWISE(exp_f32, float, expf(A(float)))
ELEMENTWISE(log_f32, float, logf(A(float)))
ELEMENTWISE(sin_f32, float, sinf(A(float)))
ELEMENTWISE(cos_f32, float, cosf(A(float)))
ELEMENTWISE(tanh_f32, float, tanhf(A(float)))
ELEMENTWISE(erf_f32, float, erff(A(float)))
ELEMENTWISE(i32_to_f32, float, A(int32_t))
ELEMENTWISE(i64_to_f32, float, A(int64_t))
ELEMENTWISE(i32_to_i64, int64_t, A(int32_t))
ELEMENTWISE(i64_to_i32, int32_t, A(int64_t))
ELEMENTWISE(fill_flag, flag, *(const flag*)in[0])
ELEMENTWISE(not_flag, flag, !A(flag))
ELEMENTWISE(and_flag, flag, A(flag) && B(flag))
ELEMENTWISE(or_flag, flag, A(flag) || B(flag))
ELEMENTWISE(eq_flag, flag, !A(flag) == !B(flag))
REDUCTION(all_flag, flag, flag, 1, total&& A(flag))
REDUCTION(any_flag, flag, flag, 0, total || A(flag))

typedef struct {
  float* data;
  int64_t down, across; /* One of them is 1, as in BLAS. */
} chip_matrix;

/* out = alpha * a @ b + beta * bias, where `bias.data` may be NULL. */
static void chip_gemm(int64_t m, int64_t n, int64_t k, float alpha, float beta, chip_matrix out, chip_matrix a,
                      chip_matrix b, chip_matrix bias) {
  enum { WIDTH = 16 }; /* Columns at a time, which share a cache line. */
  for (int64_t first = 0; first < n; first += WIDTH) {
    const int64_t end = first + WIDTH < n ? first + WIDTH : n;
    for (int64_t i = 0; i < m; ++i) {
      float sums[WIDTH] = {0};
      for (int64_t l = 0; l < k; ++l) {
        const float factor = a.data[i * a.down + l * a.across];
        for (int64_t j = first; j < end; ++j) sums[j - first] += factor * b.data[l * b.down + j * b.across];
      }
      for (int64_t j = first; j < end; ++j)
        out.data[i * out.down + j * out.across] =
            alpha * sums[j - first] + (bias.data ? beta * bias.data[i * bias.down + j * bias.across] : 0);
    }
  }
}

#endif /* LIBRARY_H_ */

#include "core/drivers/cuda/tests/doubles/cublas/arithmetic.h"

#include <algorithm>
#include <bit>
#include <cstring>
#include <vector>

#include "core/vm/dtype.h"

namespace npukit::cuda::doubles::cublas {
namespace {

vm::DType HalfDTypeOf(cudaDataType_t type) { return type == CUDA_R_16F ? NPUKIT_FLOAT16 : NPUKIT_BFLOAT16; }

// `Real` is the compute type.
template <class Real>
Real Read(cudaDataType_t type, const void* start, int64_t index) {
  if (SizeOf(type) == sizeof(Real)) {
    return static_cast<const Real*>(start)[index];
  }
  return vm::ReadElement(HalfDTypeOf(type), static_cast<const uint16_t*>(start) + index).f32;
}

template <class Real>
void Write(cudaDataType_t type, void* start, int64_t index, Real value) {
  if (SizeOf(type) == sizeof(Real)) {
    static_cast<Real*>(start)[index] = value;
    return;
  }
  vm::WriteElement(HalfDTypeOf(type), vm::FloatScalar(NPUKIT_FLOAT32, value), static_cast<uint16_t*>(start) + index);
}

template <class Real>
Real Rounded(cudaDataType_t type, Real value) {
  Real room = 0;
  Write(type, &room, 0, value);
  return Read<Real>(type, &room, 0);
}

float CutToTf32(float value) { return std::bit_cast<float>(std::bit_cast<uint32_t>(value) & 0xFFFFE000); }

// One factor of a batch, after its operation, column-major and without gaps.
template <class Real>
std::vector<Real> Pack(const void* start, const Layout& layout, int64_t batch, bool transposes, bool is_tf32) {
  std::vector<Real> packed(layout.rows * layout.columns);
  const int64_t down = transposes ? layout.columns : 1;
  const int64_t across = transposes ? 1 : layout.rows;
  for (int64_t column = 0; column < layout.columns; ++column) {
    const int64_t first = batch * layout.batch_stride + column * layout.leading;
    for (int64_t row = 0; row < layout.rows; ++row) {
      const Real value = Read<Real>(layout.type, start, first + row);
      packed[row * down + column * across] = is_tf32 ? CutToTf32(value) : value;
    }
  }
  return packed;
}

// Adds `count` columns of `a`, times the factors, to `sums`. This loop takes the time, and is written to be vectorised.
template <class Real>
[[gnu::optimize("O3")]] void AddColumns(const Real* a, const Real* factors, int64_t count, std::vector<Real>& sums) {
  const int64_t rows = std::ssize(sums);
  Real* __restrict sum = sums.data();
  int64_t done = 0;
  for (; done + 4 <= count; done += 4) {
    const Real* x = a + done * rows;
    const Real* y = factors + done;
    for (int64_t i = 0; i < rows; ++i) {
      sum[i] += (x[i] * y[0] + x[rows + i] * y[1]) + (x[2 * rows + i] * y[2] + x[3 * rows + i] * y[3]);
    }
  }
  for (; done < count; ++done) {
    for (int64_t i = 0; i < rows; ++i) {
      sum[i] += a[done * rows + i] * factors[done];
    }
  }
}

template <class Real>
void MultiplyBatch(const Call& call, int64_t batch) {
  const auto& [operation, a_layout, b_layout, c, d] = call.problem;
  const bool is_tf32 = operation.compute_type == CUBLAS_COMPUTE_32F_FAST_TF32;
  const std::vector<Real> a = Pack<Real>(call.a, a_layout, batch, operation.on_a == CUBLAS_OP_T, is_tf32);
  const std::vector<Real> b = Pack<Real>(call.b, b_layout, batch, operation.on_b == CUBLAS_OP_T, is_tf32);
  const int64_t depth = call.problem.depth();
  const uint32_t scheme = call.algorithm.reduction_scheme;
  const int64_t first_part = scheme == CUBLASLT_REDUCTION_SCHEME_NONE ? depth : depth / 2;

  std::vector<Real> sums(d.rows);
  for (int64_t column = 0; column < d.columns; ++column) {
    std::ranges::fill(sums, 0);
    const Real* factors = b.data() + column * depth;
    AddColumns(a.data(), factors, first_part, sums);
    if (scheme == CUBLASLT_REDUCTION_SCHEME_OUTPUT_TYPE) {
      std::ranges::transform(sums, sums.begin(), [&](Real sum) { return Rounded(d.type, sum); });
    }
    AddColumns(a.data() + first_part * d.rows, factors + first_part, depth - first_part, sums);
    for (int64_t row = 0; row < d.rows; ++row) {
      Real value = Real(call.alpha) * sums[row];
      if (call.beta != 0) {
        value += Real(call.beta) * Read<Real>(c.type, call.c, batch * c.batch_stride + column * c.leading + row);
      }
      if (operation.epilogue == CUBLASLT_EPILOGUE_BIAS) {
        value += Read<Real>(d.type, operation.bias, row);
      }
      Write(d.type, call.d, batch * d.batch_stride + column * d.leading + row, value);
    }
  }
}

}  // namespace

void Multiply(const Call& call) {
  // So that it shows if anything else lies there.
  if (call.algorithm.workspace_size > 0) {
    std::memset(call.workspace, 0xFF, call.algorithm.workspace_size);
  }
  for (int64_t batch = 0; batch < call.problem.d.batches; ++batch) {
    if (call.problem.operation.compute_type == CUBLAS_COMPUTE_64F) {
      MultiplyBatch<double>(call, batch);
    } else {
      MultiplyBatch<float>(call, batch);
    }
  }
}

}  // namespace npukit::cuda::doubles::cublas

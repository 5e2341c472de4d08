#include "core/drivers/cuda/tests/doubles/cublas/rules.h"

#include <algorithm>
#include <utility>

#include "core/drivers/cuda/tests/doubles/hooks.h"

namespace npukit::cuda::doubles::cublas {
namespace {

constexpr uint32_t kWorkspaceAlignment = 256;

struct Types {
  bool operator==(const Types&) const = default;

  cublasComputeType_t compute;
  cudaDataType_t scale;
  cudaDataType_t factors;
  cudaDataType_t result;
};

constexpr Types kSupportedTypes[] = {
    {CUBLAS_COMPUTE_32F, CUDA_R_32F, CUDA_R_16F, CUDA_R_16F},
    {CUBLAS_COMPUTE_32F, CUDA_R_32F, CUDA_R_16F, CUDA_R_32F},
    {CUBLAS_COMPUTE_32F, CUDA_R_32F, CUDA_R_16BF, CUDA_R_16BF},
    {CUBLAS_COMPUTE_32F, CUDA_R_32F, CUDA_R_16BF, CUDA_R_32F},
    {CUBLAS_COMPUTE_32F, CUDA_R_32F, CUDA_R_32F, CUDA_R_32F},
    {CUBLAS_COMPUTE_32F_FAST_TF32, CUDA_R_32F, CUDA_R_32F, CUDA_R_32F},
    {CUBLAS_COMPUTE_64F, CUDA_R_64F, CUDA_R_64F, CUDA_R_64F},
};

std::pair<int64_t, int64_t> SizesAfter(int32_t operation, const Layout& layout) {
  Require(operation == CUBLAS_OP_N || operation == CUBLAS_OP_T, "an operation is unknown");
  return operation == CUBLAS_OP_N ? std::pair(layout.rows, layout.columns) : std::pair(layout.columns, layout.rows);
}

void CheckLayout(const Layout& layout, int32_t batches) {
  Support(layout.order == CUBLASLT_ORDER_COL, "a matrix is not column-major");
  Require(layout.rows > 0 && layout.columns > 0 && layout.batches > 0, "a matrix is empty");
  Require(layout.leading >= layout.rows, "a leading dimension is less than the number of rows");
  Require(layout.batches == batches, "the batch counts differ");
  Support(layout.batch_stride >= 0, "a batch stride is negative");
  Support(layout.columns <= INT32_MAX && layout.leading <= INT32_MAX / SizeOf(layout.type), "a size exceeds 32 bits");
}

void CheckRange(const void* start, uint64_t size, uint32_t alignment) {
  Require(IsDeviceRange(start, size), "memory is not the current device's");
  Support(reinterpret_cast<uintptr_t>(start) % alignment == 0, "an address is less aligned than the algorithm needs");
}

void CheckMatrices(const void* start, const Layout& layout, uint32_t alignment) {
  const int64_t count =
      (layout.batches - 1) * layout.batch_stride + (layout.columns - 1) * layout.leading + layout.rows;
  CheckRange(start, count * SizeOf(layout.type), alignment);
}

}  // namespace

void Require(bool condition, const char* reason) {
  if (!condition) {
    throw Refusal{CUBLAS_STATUS_INVALID_VALUE, reason};
  }
}

void Support(bool condition, const char* reason) {
  if (!condition) {
    throw Refusal{CUBLAS_STATUS_NOT_SUPPORTED, reason};
  }
}

void CheckProblem(const Problem& problem) {
  const auto& [operation, a, b, c, d] = problem;
  const Types types = {operation.compute_type, operation.scale_type, a.type, d.type};
  Support(std::ranges::count(kSupportedTypes, types) == 1 && b.type == a.type && c.type == d.type,
          "the types do not go together");
  Support(operation.epilogue == CUBLASLT_EPILOGUE_DEFAULT || operation.epilogue == CUBLASLT_EPILOGUE_BIAS,
          "the epilogue is not the bias");
  for (const Layout& layout : {a, b, c, d}) {
    CheckLayout(layout, d.batches);
  }
  Require(SizesAfter(operation.on_a, a) == std::pair(d.rows, problem.depth()), "A does not fit D");
  Require(SizesAfter(operation.on_b, b) == std::pair(problem.depth(), d.columns), "B does not fit A and D");
  Require(c.rows == d.rows && c.columns == d.columns, "C does not fit D");
  Require(d.batches == 1 || d.batch_stride > 0, "the batches of D overlap");
}

void CheckMemory(const Call& call) {
  const Problem& problem = call.problem;
  const Algorithm& algorithm = call.algorithm;
  CheckMatrices(call.a, problem.a, algorithm.alignments.a);
  CheckMatrices(call.b, problem.b, algorithm.alignments.b);
  CheckMatrices(call.c, problem.c, algorithm.alignments.c);
  CheckMatrices(call.d, problem.d, algorithm.alignments.d);
  if (problem.operation.epilogue == CUBLASLT_EPILOGUE_BIAS) {
    CheckRange(problem.operation.bias, problem.d.rows * SizeOf(problem.d.type), algorithm.bias_alignment);
    Require(problem.operation.bias != call.d, "the bias is D");
  }
  if (algorithm.workspace_size > 0) {
    CheckRange(call.workspace, algorithm.workspace_size, kWorkspaceAlignment);
  }
}

}  // namespace npukit::cuda::doubles::cublas

// The other tests of matmul prove little unless the double refuses wrong calls.
#include <doctest/doctest.h>

#include "core/drivers/cuda/matmul/cublas.h"
#include "core/drivers/cuda/memory.h"
#include "core/drivers/cuda/tests/kernels/planned.h"

namespace npukit::cuda::tests {
namespace {

using matmul::Lt;

constexpr int64_t kSide = 256;  // The double splits a sum this long, and so needs a workspace.
constexpr uint64_t kMatrixSize = kSide * kSide * sizeof(float);

// A product of square matrices, which is right until a member is changed.
struct SquareProduct {
  cublasStatus_t Run(const Device& device, CUstream stream, const DeviceMemory& memory) const {
    cublasLtMatrixLayout_t layout = nullptr;
    cublasLtMatmulDesc_t operation = nullptr;
    cublasLtMatmulPreference_t preference = nullptr;
    Lt().MatrixLayoutCreate(&layout, type, kSide, kSide, leading);
    Lt().MatmulDescCreate(&operation, CUBLAS_COMPUTE_32F, CUDA_R_32F);
    Lt().MatmulPreferenceCreate(&preference);
    Lt().MatrixLayoutSetAttribute(layout, CUBLASLT_MATRIX_LAYOUT_ORDER, &order, sizeof order);
    Lt().MatmulDescSetAttribute(operation, CUBLASLT_MATMUL_DESC_EPILOGUE, &epilogue, sizeof epilogue);
    cublasStatus_t status = Lt().MatmulPreferenceSetAttribute(preference, CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES,
                                                              &kMatrixSize, attribute_size);
    cublasLtMatmulHeuristicResult_t choice{};
    int count = 0;
    const cublasLtHandle_t handle = matmul::HandleOf(device);
    if (status == CUBLAS_STATUS_SUCCESS) {
      status = Lt().MatmulAlgoGetHeuristic(handle, operation, layout, layout, layout, layout, preference, 1, &choice,
                                           &count);
    }
    if (status == CUBLAS_STATUS_SUCCESS) {
      const float one = 1;
      auto* start = reinterpret_cast<std::byte*>(memory.address());
      std::byte* result = start + kMatrixSize;
      status = Lt().Matmul(handle, operation, &one, start + a_offset, layout, start, layout, &one, result, layout,
                           result, layout, &choice.algo, result + kMatrixSize, workspace_size, stream);
    }
    Lt().MatmulPreferenceDestroy(preference);
    Lt().MatmulDescDestroy(operation);
    Lt().MatrixLayoutDestroy(layout);
    return status;
  }

  cudaDataType_t type = CUDA_R_32F;
  int64_t leading = kSide;
  int32_t order = CUBLASLT_ORDER_COL;
  uint32_t epilogue = CUBLASLT_EPILOGUE_DEFAULT;
  size_t attribute_size = sizeof(uint64_t);
  uint64_t a_offset = 0;
  uint64_t workspace_size = kMatrixSize;
};

TEST_CASE("the double of cuBLASLt refuses wrong calls" * doctest::test_suite("doubles")) {
  TheSession();
  static const Device device(0);
  const ContextScope scope(device);
  const DeviceMemory memory(device, 3 * kMatrixSize);
  CUstream stream = nullptr;
  Check(cu.StreamCreateWithPriority(&stream, CU_STREAM_NON_BLOCKING, 0), "create a stream");
  const auto run = [&](const SquareProduct& product) { return product.Run(device, stream, memory); };

  CHECK(run({}) == CUBLAS_STATUS_SUCCESS);
  CHECK(run({.type = CUDA_R_64F}) == CUBLAS_STATUS_NOT_SUPPORTED);
  CHECK(run({.leading = kSide - 1}) == CUBLAS_STATUS_INVALID_VALUE);
  CHECK(run({.order = CUBLASLT_ORDER_COL32}) == CUBLAS_STATUS_NOT_SUPPORTED);
  CHECK(run({.epilogue = CUBLASLT_EPILOGUE_GELU}) == CUBLAS_STATUS_NOT_SUPPORTED);
  CHECK(run({.epilogue = CUBLASLT_EPILOGUE_BIAS}) == CUBLAS_STATUS_INVALID_VALUE);  // It has no bias.
  CHECK(run({.attribute_size = sizeof(uint32_t)}) == CUBLAS_STATUS_INVALID_VALUE);
  CHECK(run({.a_offset = 16}) == CUBLAS_STATUS_NOT_SUPPORTED);
  CHECK(run({.a_offset = 2 * kMatrixSize + 256}) == CUBLAS_STATUS_INVALID_VALUE);
  CHECK(run({.workspace_size = kMatrixSize - 1}) == CUBLAS_STATUS_INVALID_VALUE);

  Check(cu.StreamSynchronize(stream), "wait for a stream");
  Check(cu.StreamDestroy(stream), "destroy a stream");
}

}  // namespace
}  // namespace npukit::cuda::tests

// The functions of cuBLASLt that the driver calls.
#include <algorithm>
#include <cstdio>
#include <cstring>

#include "core/drivers/cuda/tests/doubles/cublas/rules.h"
#include "core/drivers/cuda/tests/doubles/hooks.h"

namespace npukit::cuda::doubles::cublas {
namespace {

constexpr int64_t kLeastSplitDepth = 256;
constexpr uint32_t kLargestAlignment = 256;

// All handles are this one, as they have no state.
cublasLtHandle_t TheHandle() {
  static char storage;
  return reinterpret_cast<cublasLtHandle_t>(&storage);
}

// Turns a refusal into its status, which is all that the real library gives, and prints its reason.
template <class Work>
cublasStatus_t Answer(const Work& work) {
  try {
    work();
    return CUBLAS_STATUS_SUCCESS;
  } catch (const Refusal& refusal) {
    std::fprintf(stderr, "The double of cuBLASLt refuses a call: %s.\n", refusal.reason);
    return refusal.status;
  }
}

template <class Descriptor, class Opaque>
cublasStatus_t Create(Opaque** out, const Descriptor& descriptor) {
  return Answer([&] {
    Require(out != nullptr, "there is no place for the descriptor");
    *out = reinterpret_cast<Opaque*>(new Descriptor(descriptor));
  });
}

template <class Descriptor, class Opaque>
cublasStatus_t Destroy(Opaque* opaque) {
  delete reinterpret_cast<Descriptor*>(opaque);
  return CUBLAS_STATUS_SUCCESS;
}

template <class Descriptor, class Opaque>
Descriptor& As(Opaque* opaque) {
  Require(opaque != nullptr, "a descriptor is null");
  return *reinterpret_cast<Descriptor*>(opaque);
}

template <class Field>
void Assign(Field& field, const void* value, size_t size) {
  Require(value != nullptr && size == sizeof(Field), "an attribute has the wrong size");
  std::memcpy(&field, value, size);
}

void RequireContext() {
  if (!HasContext()) {
    throw Refusal{CUBLAS_STATUS_NOT_INITIALIZED, "no context is current"};
  }
}

Problem ProblemOf(cublasLtHandle_t handle, cublasLtMatmulDesc_t operation, cublasLtMatrixLayout_t a,
                  cublasLtMatrixLayout_t b, cublasLtMatrixLayout_t c, cublasLtMatrixLayout_t d) {
  RequireContext();
  Require(handle == TheHandle(), "the handle is unknown");
  const Problem problem = {As<Operation>(operation), As<Layout>(a), As<Layout>(b), As<Layout>(c), As<Layout>(d)};
  CheckProblem(problem);
  return problem;
}

// The heuristics may find nothing for a valid problem. Here, that is one which callers can meet in a test.
bool HasAlgorithm(const Problem& problem) {
  return problem.operation.epilogue != CUBLASLT_EPILOGUE_BIAS || problem.d.type != CUDA_R_64F || problem.d.batches == 1;
}

// It splits a long sum, in the least exact way that is allowed.
Algorithm ChooseAlgorithm(const Problem& problem, const Preference& preference) {
  const uintptr_t bias = reinterpret_cast<uintptr_t>(problem.operation.bias) | kLargestAlignment;
  Algorithm algorithm = {.alignments = preference.alignments,
                         .bias_alignment = uint32_t(bias & -bias),
                         .reduction_scheme = CUBLASLT_REDUCTION_SCHEME_NONE,
                         .workspace_size = 0};
  const Layout& d = problem.d;
  const uint64_t partial_sums = d.batches * d.rows * d.columns * SizeOf(problem.operation.scale_type);
  if (problem.depth() < kLeastSplitDepth || partial_sums > preference.largest_workspace) {
    return algorithm;
  }
  for (const uint32_t scheme : {CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE, CUBLASLT_REDUCTION_SCHEME_OUTPUT_TYPE}) {
    if (preference.reduction_schemes & scheme) {
      algorithm.reduction_scheme = scheme;
      algorithm.workspace_size = partial_sums;
    }
  }
  return algorithm;
}

double ReadScale(cudaDataType_t type, const void* scale) {
  Require(scale != nullptr, "alpha or beta is null");
  return type == CUDA_R_64F ? *static_cast<const double*>(scale) : *static_cast<const float*>(scale);
}

}  // namespace
}  // namespace npukit::cuda::doubles::cublas

using namespace npukit::cuda::doubles;
using namespace npukit::cuda::doubles::cublas;

const char* cublasLtGetStatusName(cublasStatus_t status) {
  switch (status) {
    case CUBLAS_STATUS_SUCCESS: return "CUBLAS_STATUS_SUCCESS";
    case CUBLAS_STATUS_NOT_INITIALIZED: return "CUBLAS_STATUS_NOT_INITIALIZED";
    case CUBLAS_STATUS_INVALID_VALUE: return "CUBLAS_STATUS_INVALID_VALUE";
    case CUBLAS_STATUS_NOT_SUPPORTED: return "CUBLAS_STATUS_NOT_SUPPORTED";
    default: return "CUBLAS_STATUS_EXECUTION_FAILED";
  }
}

cublasStatus_t cublasLtCreate(cublasLtHandle_t* handle) {
  return Answer([&] {
    RequireContext();
    *handle = TheHandle();
  });
}

cublasStatus_t cublasLtMatrixLayoutCreate(cublasLtMatrixLayout_t* layout, cudaDataType type, uint64_t rows,
                                          uint64_t columns, int64_t leading) {
  return Create(layout, Layout{.type = type, .rows = int64_t(rows), .columns = int64_t(columns), .leading = leading});
}

cublasStatus_t cublasLtMatrixLayoutDestroy(cublasLtMatrixLayout_t layout) { return Destroy<Layout>(layout); }

cublasStatus_t cublasLtMatrixLayoutSetAttribute(cublasLtMatrixLayout_t opaque,
                                                cublasLtMatrixLayoutAttribute_t attribute, const void* value,
                                                size_t size) {
  return Answer([&] {
    Layout& layout = As<Layout>(opaque);
    switch (attribute) {
      case CUBLASLT_MATRIX_LAYOUT_ORDER: return Assign(layout.order, value, size);
      case CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT: return Assign(layout.batches, value, size);
      case CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET: return Assign(layout.batch_stride, value, size);
      default: return Require(false, "the layout's attribute is unknown");
    }
  });
}

cublasStatus_t cublasLtMatmulDescCreate(cublasLtMatmulDesc_t* operation, cublasComputeType_t compute_type,
                                        cudaDataType_t scale_type) {
  return Create(operation, Operation{.compute_type = compute_type, .scale_type = scale_type});
}

cublasStatus_t cublasLtMatmulDescDestroy(cublasLtMatmulDesc_t operation) { return Destroy<Operation>(operation); }

cublasStatus_t cublasLtMatmulDescSetAttribute(cublasLtMatmulDesc_t opaque, cublasLtMatmulDescAttributes_t attribute,
                                              const void* value, size_t size) {
  return Answer([&] {
    Operation& operation = As<Operation>(opaque);
    switch (attribute) {
      case CUBLASLT_MATMUL_DESC_TRANSA: return Assign(operation.on_a, value, size);
      case CUBLASLT_MATMUL_DESC_TRANSB: return Assign(operation.on_b, value, size);
      case CUBLASLT_MATMUL_DESC_EPILOGUE: return Assign(operation.epilogue, value, size);
      case CUBLASLT_MATMUL_DESC_BIAS_POINTER: return Assign(operation.bias, value, size);
      default: return Require(false, "the operation's attribute is unknown");
    }
  });
}

cublasStatus_t cublasLtMatmulPreferenceCreate(cublasLtMatmulPreference_t* preference) {
  return Create(preference, Preference{});
}

cublasStatus_t cublasLtMatmulPreferenceDestroy(cublasLtMatmulPreference_t preference) {
  return Destroy<Preference>(preference);
}

cublasStatus_t cublasLtMatmulPreferenceSetAttribute(cublasLtMatmulPreference_t opaque,
                                                    cublasLtMatmulPreferenceAttributes_t attribute, const void* value,
                                                    size_t size) {
  return Answer([&] {
    Preference& preference = As<Preference>(opaque);
    switch (attribute) {
      case CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES: return Assign(preference.largest_workspace, value, size);
      case CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK: return Assign(preference.reduction_schemes, value, size);
      case CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES: return Assign(preference.alignments.a, value, size);
      case CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES: return Assign(preference.alignments.b, value, size);
      case CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES: return Assign(preference.alignments.c, value, size);
      case CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES: return Assign(preference.alignments.d, value, size);
      default: return Require(false, "the preference's attribute is unknown");
    }
  });
}

cublasStatus_t cublasLtMatmulAlgoGetHeuristic(cublasLtHandle_t handle, cublasLtMatmulDesc_t operation,
                                              cublasLtMatrixLayout_t a, cublasLtMatrixLayout_t b,
                                              cublasLtMatrixLayout_t c, cublasLtMatrixLayout_t d,
                                              cublasLtMatmulPreference_t preference, int wanted,
                                              cublasLtMatmulHeuristicResult_t results[], int* count) {
  return Answer([&] {
    const Problem problem = ProblemOf(handle, operation, a, b, c, d);
    Require(wanted > 0, "no algorithm is wanted");
    const Algorithm algorithm = ChooseAlgorithm(problem, As<Preference>(preference));
    *count = HasAlgorithm(problem) ? 1 : 0;
    results[0] = {};
    results[0].state = *count > 0 ? CUBLAS_STATUS_SUCCESS : CUBLAS_STATUS_NOT_SUPPORTED;
    results[0].workspaceSize = algorithm.workspace_size;
    std::memcpy(&results[0].algo, &algorithm, sizeof algorithm);
  });
}

cublasStatus_t cublasLtMatmul(cublasLtHandle_t handle, cublasLtMatmulDesc_t operation, const void* alpha, const void* a,
                              cublasLtMatrixLayout_t a_layout, const void* b, cublasLtMatrixLayout_t b_layout,
                              const void* beta, const void* c, cublasLtMatrixLayout_t c_layout, void* d,
                              cublasLtMatrixLayout_t d_layout, const cublasLtMatmulAlgo_t* chosen, void* workspace,
                              size_t workspace_size, cudaStream_t stream) {
  return Answer([&] {
    const Problem problem = ProblemOf(handle, operation, a_layout, b_layout, c_layout, d_layout);
    Support(chosen != nullptr && HasAlgorithm(problem), "there is no algorithm");
    Call call = {.problem = problem,
                 .algorithm = {},
                 .alpha = ReadScale(problem.operation.scale_type, alpha),
                 .beta = ReadScale(problem.operation.scale_type, beta),
                 .a = a,
                 .b = b,
                 .c = c,
                 .d = d,
                 .workspace = workspace};
    std::memcpy(static_cast<void*>(&call.algorithm), chosen, sizeof call.algorithm);
    Require(c != d || c_layout == d_layout, "C is D, but has another descriptor");
    Require(workspace_size >= call.algorithm.workspace_size, "the workspace is smaller than the algorithm needs");
    CheckMemory(call);
    if (Enqueue(stream, [call] { Multiply(call); }) != CUDA_SUCCESS) {
      throw Refusal{CUBLAS_STATUS_EXECUTION_FAILED, "the stream does not take the work"};
    }
  });
}

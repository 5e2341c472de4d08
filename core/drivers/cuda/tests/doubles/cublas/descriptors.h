// What the opaque descriptors of cuBLASLt stand for in its double.
#pragma once

#include <cublasLt.h>

#include <cstdint>

namespace npukit::cuda::doubles::cublas {

struct Layout {
  cudaDataType_t type;
  int64_t rows;
  int64_t columns;
  int64_t leading;
  int32_t order = CUBLASLT_ORDER_COL;
  int32_t batches = 1;
  int64_t batch_stride = 0;
};

struct Operation {
  cublasComputeType_t compute_type;
  cudaDataType_t scale_type;
  int32_t on_a = CUBLAS_OP_N;
  int32_t on_b = CUBLAS_OP_N;
  uint32_t epilogue = CUBLASLT_EPILOGUE_DEFAULT;
  const void* bias = nullptr;
};

// In bytes.
struct Alignments {
  uint32_t a = 256;
  uint32_t b = 256;
  uint32_t c = 256;
  uint32_t d = 256;
};

struct Preference {
  uint64_t largest_workspace = 0;
  uint32_t reduction_schemes = CUBLASLT_REDUCTION_SCHEME_MASK;
  Alignments alignments;
};

// It relies on all that the preference allowed, so that a promise which is not kept shows.
struct Algorithm {
  Alignments alignments;
  uint32_t bias_alignment;
  uint32_t reduction_scheme;  // Unless it is none, the sum is split in two.
  uint64_t workspace_size;
};
static_assert(sizeof(Algorithm) <= sizeof(cublasLtMatmulAlgo_t));

struct Problem {
  int64_t depth() const { return operation.on_a == CUBLAS_OP_N ? a.columns : a.rows; }

  Operation operation;
  Layout a;
  Layout b;
  Layout c;
  Layout d;
};

inline int SizeOf(cudaDataType_t type) {
  switch (type) {
    case CUDA_R_64F: return 8;
    case CUDA_R_32F: return 4;
    default: return 2;
  }
}

}  // namespace npukit::cuda::doubles::cublas

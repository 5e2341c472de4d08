// What cuBLASLt's documentation refuses, and what this double leaves out: every order but column-major, a leading
// dimension of 0, and every epilogue but the bias.
#pragma once

#include "core/drivers/cuda/tests/doubles/cublas/arithmetic.h"

namespace npukit::cuda::doubles::cublas {

struct Refusal {
  cublasStatus_t status;
  const char* reason;
};

// Throws a Refusal of CUBLAS_STATUS_INVALID_VALUE unless the condition holds.
void Require(bool condition, const char* reason);
// Likewise, of CUBLAS_STATUS_NOT_SUPPORTED.
void Support(bool condition, const char* reason);

void CheckProblem(const Problem& problem);
void CheckMemory(const Call& call);

}  // namespace npukit::cuda::doubles::cublas

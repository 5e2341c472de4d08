// cuBLASLt. Every function here is in every version since 12.0.
#pragma once

#include <cublasLt.h>

#include "core/drivers/cuda/device.h"

namespace npukit::cuda::matmul {

// Descriptors are made by the library, and never on the stack, as their sizes have grown within a major version.
// clang-format off
#define NPUKIT_CUBLAS_FUNCTIONS(F) \
  F(Create) F(GetStatusName) F(Matmul) F(MatmulAlgoGetHeuristic) \
  F(MatrixLayoutCreate) F(MatrixLayoutDestroy) F(MatrixLayoutSetAttribute) \
  F(MatmulDescCreate) F(MatmulDescDestroy) F(MatmulDescSetAttribute) \
  F(MatmulPreferenceCreate) F(MatmulPreferenceDestroy) F(MatmulPreferenceSetAttribute)
// clang-format on

// NOLINTBEGIN(readability-identifier-naming, bugprone-macro-parentheses): the members are named as the functions are.
struct Cublas {
#define NPUKIT_DECLARE(name) decltype(&cublasLt##name) name;
  NPUKIT_CUBLAS_FUNCTIONS(NPUKIT_DECLARE)
#undef NPUKIT_DECLARE
};
// NOLINTEND(readability-identifier-naming, bugprone-macro-parentheses)

// The first call opens the library. Without it, this declines and says what to install.
const Cublas& Lt();

// The one handle of a device, whose context must be current. Any thread may use it on any stream.
cublasLtHandle_t HandleOf(const Device& device);

// Throws the Failure that `status` stands for, unless it is a success.
void CheckLt(cublasStatus_t status, const char* action);

}  // namespace npukit::cuda::matmul

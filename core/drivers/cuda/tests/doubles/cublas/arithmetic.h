#pragma once

#include "core/drivers/cuda/tests/doubles/cublas/descriptors.h"

namespace npukit::cuda::doubles::cublas {

// The arguments of cublasLtMatmul, by value.
struct Call {
  Problem problem;
  Algorithm algorithm;
  double alpha;
  double beta;
  const void* a;
  const void* b;
  const void* c;
  void* d;
  void* workspace;
};

// Does the call's work on the CPU, with the roundings that its types and its algorithm imply.
void Multiply(const Call& call);

}  // namespace npukit::cuda::doubles::cublas

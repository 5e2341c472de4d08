#pragma once

#include <memory>

#include "core/drivers/cuda/matmul/cublas.h"
#include "core/drivers/cuda/matmul/matrices.h"
#include "core/drivers/cuda/stream.h"

namespace npukit::cuda::matmul {

// d = alpha * a @ b + beta * c, where `d` and `c` are column-major.
struct Product {
  Matrices d;
  Matrices a;
  Matrices b;
  std::optional<Matrices> c = std::nullopt;
  bool c_is_bias = false;  // Whether `c` repeats one column, and goes into the bias epilogue. Beta is then 1.
  double alpha = 1;
  double beta = 0;
  bool allows_tf32 = false;
};

// One call of cublasLtMatmul, with the algorithm that its heuristics chose.
class Gemm {
 public:
  // Null if the library has no algorithm for the product.
  static std::unique_ptr<Gemm> Find(const Device& device, const Product& product);

  // Its workspace starts at `workspace_offset` in the launch's, which is a multiple of 256.
  void Launch(Stream& stream, const npukit_kernel_launch& launch, uint64_t workspace_offset) const;

  uint64_t workspace_size() const { return choice_.workspaceSize; }

 private:
  template <class Descriptor>
  using Owned = std::unique_ptr<std::remove_pointer_t<Descriptor>, cublasStatus_t (*)(Descriptor)>;

  struct Pointers {
    void* d;
    const void* a;
    const void* b;
    const void* c;
    void* workspace;
  };

  Gemm(const Device& device, const Product& product);

  static Owned<cublasLtMatrixLayout_t> DescribeLayout(const Matrices& column_major);
  Owned<cublasLtMatmulDesc_t> DescribeOperation(const void* bias) const;
  Owned<cublasLtMatmulPreference_t> DescribePreference() const;
  bool ChooseAlgorithm();
  void Call(CUstream stream, const Pointers& pointers) const;

  bool reads_c() const { return product_.c && !product_.c_is_bias; }
  // In place, the library asks for the same descriptor, and not only an equal one.
  cublasLtMatrixLayout_t c_layout() const { return own_c_layout_ ? own_c_layout_.get() : d_layout_.get(); }

  const Product product_;
  const cublasLtHandle_t handle_;
  const Owned<cublasLtMatmulDesc_t> operation_;
  const Owned<cublasLtMatrixLayout_t> d_layout_;
  const Owned<cublasLtMatrixLayout_t> a_layout_;
  const Owned<cublasLtMatrixLayout_t> b_layout_;
  Owned<cublasLtMatrixLayout_t> own_c_layout_ = {nullptr, nullptr};
  cublasLtMatmulHeuristicResult_t choice_{};
};

}  // namespace npukit::cuda::matmul

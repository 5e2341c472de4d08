#include "core/drivers/cuda/matmul/gemm.h"

namespace npukit::cuda::matmul {
namespace {

// What NVIDIA recommends for Hopper and later. A plan asks only for what its algorithm uses.
constexpr uint64_t kLargestWorkspace = uint64_t{32} << 20;

cudaDataType_t DataTypeOf(vm::DType dtype) {
  switch (dtype) {
    case NPUKIT_FLOAT16: return CUDA_R_16F;
    case NPUKIT_BFLOAT16: return CUDA_R_16BF;
    case NPUKIT_FLOAT32: return CUDA_R_32F;
    default: return CUDA_R_64F;
  }
}

cublasComputeType_t ComputeTypeOf(const Product& product) {
  if (product.a.dtype == NPUKIT_FLOAT64) {
    return CUBLAS_COMPUTE_64F;
  }
  return product.a.dtype == NPUKIT_FLOAT32 && product.allows_tf32 ? CUBLAS_COMPUTE_32F_FAST_TF32 : CUBLAS_COMPUTE_32F;
}

Matrices AsStored(const Matrices& matrices) { return matrices.IsRowMajor() ? matrices.Transposed() : matrices; }

cublasOperation_t OperationOn(const Matrices& matrices) { return matrices.IsRowMajor() ? CUBLAS_OP_T : CUBLAS_OP_N; }

// The library checks an attribute's size, so each caller spells out the documented type.
template <class Value, class Setter, class Descriptor, class Attribute>
void Set(Setter setter, const Descriptor& descriptor, Attribute attribute, std::type_identity_t<Value> value) {
  CheckLt(setter(descriptor.get(), attribute, &value, sizeof(Value)), "set an attribute");
}

}  // namespace

std::unique_ptr<Gemm> Gemm::Find(const Device& device, const Product& product) {
  std::unique_ptr<Gemm> gemm(new Gemm(device, product));
  return gemm->ChooseAlgorithm() ? std::move(gemm) : nullptr;
}

Gemm::Gemm(const Device& device, const Product& product)
    : product_(product),
      handle_(HandleOf(device)),
      // The heuristics take the bias's alignment from its address, which they do not follow.
      operation_(DescribeOperation(product.c ? reinterpret_cast<void*>(uintptr_t{product.c->alignment}) : nullptr)),
      d_layout_(DescribeLayout(product.d)),
      a_layout_(DescribeLayout(AsStored(product.a))),
      b_layout_(DescribeLayout(AsStored(product.b))) {
  if (reads_c() && !product.c->HasLayoutOf(product.d)) {
    own_c_layout_ = DescribeLayout(*product.c);
  }
}

Gemm::Owned<cublasLtMatrixLayout_t> Gemm::DescribeLayout(const Matrices& column_major) {
  cublasLtMatrixLayout_t made = nullptr;
  CheckLt(Lt().MatrixLayoutCreate(&made, DataTypeOf(column_major.dtype), column_major.rows, column_major.columns,
                                  column_major.Leading().value()),
          "describe a matrix");
  Owned<cublasLtMatrixLayout_t> layout(made, Lt().MatrixLayoutDestroy);
  const auto setter = Lt().MatrixLayoutSetAttribute;
  Set<int32_t>(setter, layout, CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT, column_major.batches);
  Set<int64_t>(setter, layout, CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET, column_major.batch_stride);
  return layout;
}

Gemm::Owned<cublasLtMatmulDesc_t> Gemm::DescribeOperation(const void* bias) const {
  cublasLtMatmulDesc_t made = nullptr;
  CheckLt(Lt().MatmulDescCreate(&made, ComputeTypeOf(product_), DataTypeOf(vm::ValueType(product_.a.dtype))),
          "describe a product");
  Owned<cublasLtMatmulDesc_t> operation(made, Lt().MatmulDescDestroy);
  const auto setter = Lt().MatmulDescSetAttribute;
  Set<int32_t>(setter, operation, CUBLASLT_MATMUL_DESC_TRANSA, OperationOn(product_.a));
  Set<int32_t>(setter, operation, CUBLASLT_MATMUL_DESC_TRANSB, OperationOn(product_.b));
  if (product_.c_is_bias) {
    Set<uint32_t>(setter, operation, CUBLASLT_MATMUL_DESC_EPILOGUE, CUBLASLT_EPILOGUE_BIAS);
    Set<const void*>(setter, operation, CUBLASLT_MATMUL_DESC_BIAS_POINTER, bias);
  }
  return operation;
}

Gemm::Owned<cublasLtMatmulPreference_t> Gemm::DescribePreference() const {
  cublasLtMatmulPreference_t made = nullptr;
  CheckLt(Lt().MatmulPreferenceCreate(&made), "describe a preference");
  Owned<cublasLtMatmulPreference_t> preference(made, Lt().MatmulPreferenceDestroy);
  const auto setter = Lt().MatmulPreferenceSetAttribute;
  const Matrices& c = reads_c() ? *product_.c : product_.d;
  Set<uint64_t>(setter, preference, CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, kLargestWorkspace);
  Set<uint32_t>(setter, preference, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, product_.a.AlignmentOfEach());
  Set<uint32_t>(setter, preference, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES, product_.b.AlignmentOfEach());
  Set<uint32_t>(setter, preference, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES, c.AlignmentOfEach());
  Set<uint32_t>(setter, preference, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES, product_.d.AlignmentOfEach());
  if (vm::ValueType(product_.d.dtype) != product_.d.dtype) {
    // The other kinds of split-K round partial sums to the result's 16 bits. No mask excludes an unsplit sum.
    Set<uint32_t>(setter, preference, CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK,
                  CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE);
  }
  return preference;
}

bool Gemm::ChooseAlgorithm() {
  int count = 0;
  const cublasStatus_t status =
      Lt().MatmulAlgoGetHeuristic(handle_, operation_.get(), a_layout_.get(), b_layout_.get(), c_layout(),
                                  d_layout_.get(), DescribePreference().get(), 1, &choice_, &count);
  // Versions differ in which of the two they give for a product that they lack.
  if (status == CUBLAS_STATUS_NOT_SUPPORTED || status == CUBLAS_STATUS_INVALID_VALUE) {
    return false;
  }
  CheckLt(status, "choose an algorithm");
  return count > 0 && choice_.state == CUBLAS_STATUS_SUCCESS;
}

void Gemm::Launch(Stream& stream, const npukit_kernel_launch& launch, uint64_t workspace_offset) const {
  const auto start_of = [&](const Matrices& matrices) { return PointerOf(stream.device, matrices.BufferIn(launch)); };
  Pointers pointers = {.d = start_of(product_.d),
                       .a = start_of(product_.a),
                       .b = start_of(product_.b),
                       .c = product_.c ? start_of(*product_.c) : nullptr,
                       .workspace = nullptr};
  if (workspace_size() > 0) {
    pointers.workspace = static_cast<std::byte*>(PointerOf(stream.device, launch.workspace)) + workspace_offset;
  }
  stream.Submit(launch.id, [this, pointers](CUstream native) { Call(native, pointers); });
}

void Gemm::Call(CUstream stream, const Pointers& pointers) const {
  // The bias's address is part of the descriptor, and other streams may be running this plan.
  Owned<cublasLtMatmulDesc_t> with_bias = {nullptr, nullptr};
  if (product_.c_is_bias) {
    with_bias = DescribeOperation(pointers.c);
  }
  const vm::DType scale_type = vm::ValueType(product_.a.dtype);
  const vm::Scalar alpha = vm::FloatScalar(scale_type, product_.alpha);
  const vm::Scalar beta = vm::FloatScalar(scale_type, reads_c() ? product_.beta : 0);
  CheckLt(Lt().Matmul(handle_, with_bias ? with_bias.get() : operation_.get(), &alpha, pointers.a, a_layout_.get(),
                      pointers.b, b_layout_.get(), &beta, reads_c() ? pointers.c : pointers.d, c_layout(), pointers.d,
                      d_layout_.get(), &choice_.algo, pointers.workspace, workspace_size(), stream),
          "multiply");
}

}  // namespace npukit::cuda::matmul

// A decline would leave the product to a program, which is many times slower. So what cuBLASLt lacks is done by copies
// before and after it, and only integers and sizes beyond its 32 bits are declined.
#include "core/drivers/cuda/matmul/matmul.h"

#include <utility>
#include <vector>

#include "core/drivers/cuda/matmul/copy.h"
#include "core/drivers/cuda/matmul/gemm.h"
#include "core/drivers/kit/kernel_parser.h"

namespace npukit::cuda::matmul {
namespace {

using Request = kit::Parsed<kernels::Matmul>;

// The product as it was asked for, in any layout.
Product ProductOf(const Request& request) {
  using enum kernels::Matmul::OperandIndex;
  Product product = {.d = Matrices::Of(request, kOut),
                     .a = Matrices::Of(request, kA),
                     .b = Matrices::Of(request, kB),
                     .alpha = request.attributes.alpha,
                     .beta = request.attributes.beta,
                     .allows_tf32 = request.allows_tf32};
  const Matrices& out = product.d;
  const int64_t depth = product.a.columns;
  request.ExpectSizes(kA, {out.batches, out.rows, depth});
  request.ExpectSizes(kB, {out.batches, depth, out.columns});
  request.ExpectSizes(kBias, {out.batches, out.rows, out.columns});
  // With a beta of 0, not even the bias's NaNs count.
  if (request.operands[kBias].present && product.beta != 0) {
    product.c = Matrices::Of(request, kBias);
  }

  const vm::DType dtype = product.a.dtype;
  const auto is_result_dtype = [&](vm::DType other) { return other == dtype || other == vm::ValueType(dtype); };
  DeclineUnless(vm::IsFloat(dtype), "cuBLASLt multiplies only floats");
  DeclineUnless(
      product.b.dtype == dtype && is_result_dtype(out.dtype) && (!product.c || is_result_dtype(product.c->dtype)),
      "the operands have different dtypes");
  return product;
}

// The same product, by the rule for the transpose of one.
Product Transposed(Product product) {
  std::swap(product.a, product.b);
  product.d = product.d.Transposed();
  product.a = product.a.Transposed();
  product.b = product.b.Transposed();
  if (product.c) {
    product.c = product.c->Transposed();
  }
  return product;
}

// If the batches share `b`, one tall product reads it only once.
Product StackRows(const Product& product) {
  if (product.d.batches == 1 || product.b.batch_stride != 0) {
    return product;
  }
  const std::optional<Matrices> d = product.d.Stacked();
  const std::optional<Matrices> a = product.a.Stacked();
  const std::optional<Matrices> c = product.c ? product.c->Stacked() : std::nullopt;
  if (!d || !d->SuitsCublas() || !a || !a->SuitsCublas() || (product.c && !c)) {
    return product;
  }
  Product stacked = product;
  stacked.d = *d;
  stacked.a = *a;
  stacked.b.batches = 1;
  stacked.c = c;
  return stacked;
}

bool SuitsBiasEpilogue(const Product& product) {
  const Matrices& c = *product.c;
  const bool is_one_column = c.batch_stride == 0 && c.row_stride == 1 && c.column_stride == 0;
  // One that has the result's layout may be the result, which only C is allowed to be.
  return is_one_column && product.beta == 1 && c.dtype == product.d.dtype && c.alignment == NPUKIT_VECTOR_BYTES &&
         !c.HasLayoutOf(product.d);
}

class Matmul final : public Plan {
 public:
  Matmul(const Device& device, const npukit_kernel& kernel) : request_(kernel) {
    Product product = StackRows(Transposed(StackRows(ProductOf(request_))));
    product.a = Readable(device, product.a);
    product.b = Readable(device, product.b);

    const Matrices out = product.d;
    // A float32 bias must not be rounded before it is added.
    const vm::DType sum_dtype = product.c && product.c->dtype == NPUKIT_FLOAT32 ? NPUKIT_FLOAT32 : out.dtype;
    const bool is_written_in_place = out.SuitsCublas() && sum_dtype == out.dtype;
    if (!is_written_in_place) {
      product.d = Reserve(out, sum_dtype);
    }
    PlanGemm(device, product.d.IsRowMajor() ? Transposed(product) : product);
    gemm_workspace_offset_ = workspace_size;
    workspace_size += gemm_->workspace_size();

    // cuBLASLt's own GELU is the tanh approximation, and its ReLU turns NaN into 0.
    if (!is_written_in_place || request_.attributes.epilogue != NPUKIT_EPILOGUE_NONE) {
      after_.emplace(device, out, product.d, request_.attributes.epilogue);
    }
  }

  void Launch(Stream& stream, const npukit_kernel_launch& launch) const override {
    request_.CheckLaunch(launch, workspace_size);
    for (const Copy& copy : before_) {
      copy.Launch(stream, launch);
    }
    gemm_->Launch(stream, launch, gemm_workspace_offset_);
    if (after_) {
      after_->Launch(stream, launch);
    }
  }

 private:
  // Room in the workspace for a copy of `matrices`.
  Matrices Reserve(const Matrices& matrices, vm::DType dtype) {
    const Matrices dense = matrices.Dense(dtype, workspace_size);
    DeclineUnless(dense.SuitsCublas(), "a matrix is too large for cuBLASLt's 32-bit sizes");
    workspace_size += (dense.Extent() + kAlignment - 1) / kAlignment * kAlignment;
    return dense;
  }

  Matrices Readable(const Device& device, const Matrices& factor) {
    if (factor.SuitsCublas()) {
      return factor;
    }
    const Matrices dense = Reserve(factor, factor.dtype);
    before_.emplace_back(device, dense, factor);
    return dense;
  }

  // Tries the ways of adding `c`, from the cheapest. A leading dimension of 0 is not among them: it could broadcast,
  // but gives wrong results before CUDA 13.2.
  void PlanGemm(const Device& device, Product product) {
    if (product.c && SuitsBiasEpilogue(product)) {
      Product with_bias = product;
      with_bias.c_is_bias = true;
      gemm_ = Gemm::Find(device, with_bias);
    }
    if (!gemm_ && (!product.c || (product.c->dtype == product.d.dtype && product.c->Leading()))) {
      gemm_ = Gemm::Find(device, product);
    }
    if (!gemm_ && product.c) {
      before_.emplace_back(device, product.d, *product.c);
      product.c = product.d;
      gemm_ = Gemm::Find(device, product);
    }
    DeclineUnless(gemm_ != nullptr, "cuBLASLt has no algorithm for this product");
  }

  const Request request_;
  std::vector<Copy> before_;
  std::unique_ptr<Gemm> gemm_;
  uint64_t gemm_workspace_offset_ = 0;
  std::optional<Copy> after_;
};

}  // namespace
}  // namespace npukit::cuda::matmul

namespace npukit::cuda {

std::unique_ptr<Plan> PlanMatmul(const Device& device, const npukit_kernel& kernel) {
  return std::make_unique<matmul::Matmul>(device, kernel);
}

}  // namespace npukit::cuda

#include "core/drivers/host/kernels/small_matmul.h"

#include <algorithm>

#include "core/drivers/host/simd/small_products.h"

namespace npukit::host {
namespace {

using Request = kernels::Matmul;

constexpr int64_t kWidestResult = 2 * kLanes;
constexpr int64_t kTallestResult = 32;  // Unless the sums are short.
constexpr int64_t kLongestShortSum = 32;
// A long sum is cut into slabs of this depth, whose products are added in float64. They stay in the L1 cache.
constexpr int64_t kSlab = 128;
constexpr int64_t kShortestLongSum = 16 * kSlab;
constexpr int64_t kMostParts = 64;
// The elements of a run of matrices that stays in the L1 cache, and those that outweigh sharing them.
constexpr int64_t kElementsInCache = 4096;
constexpr int64_t kElementsInChunk = 8 * kElementsInCache;

class Narrow : public Plan {
 protected:
  explicit Narrow(const Signature& signature)
      : Plan(signature),
        batches_(operands[Request::kOut].sizes[0]),
        rows_(operands[Request::kOut].sizes[1]),
        columns_(operands[Request::kOut].sizes[2]),
        depth_(operands[Request::kA].sizes[2]) {
    cost = double(batches_) * double(rows_) * double(depth_) * double(RoundUp(columns_, kLanes)) / 2;
  }

  SmallProducts ProductsAt(const npukit_kernel_launch& launch, int64_t batch, int64_t count) const {
    const auto matrix = [&](int i) { return MatrixOf(operands[i], launch.buffers[i], {batch}); };
    const auto step = [&](int i) { return operands[i].strides[0]; };
    return {matrix(Request::kA), matrix(Request::kB), matrix(Request::kOut), count,
            step(Request::kA),   step(Request::kB),   step(Request::kOut)};
  }

  const int64_t batches_;
  const int64_t rows_;
  const int64_t columns_;
  const int64_t depth_;
};

class ShortSums final : public Narrow {
 public:
  explicit ShortSums(const Signature& signature) : Narrow(signature) {}

  // A piece is a run of whole matrices, or some rows of one.
  void Run(Pool& pool, const npukit_kernel_launch& launch) const override {
    const int64_t rows_in_cache = RoundUp(CeilDiv(kElementsInCache, depth_ + columns_), kLanes);
    const int64_t height = std::min(rows_, rows_in_cache);
    const int64_t run = std::max<int64_t>(rows_in_cache / (rows_ + depth_), 1);
    const int64_t slices = CeilDiv(rows_, height);
    const int64_t pieces = CeilDiv(batches_, run) * slices;
    const int64_t each = kElementsInChunk / kElementsInCache;
    pool.Run(CeilDiv(pieces, each), [&](int64_t chunk) {
      for (int64_t piece = chunk * each; piece < std::min((chunk + 1) * each, pieces); ++piece) {
        const int64_t batch = piece / slices * run;
        const int64_t row = piece % slices * height;
        SmallProducts products = ProductsAt(launch, batch, std::min(run, batches_ - batch));
        products.a = products.a.Submatrix(row, 0, std::min(height, rows_ - row), depth_);
        products.c = products.c.Submatrix(row, 0, products.a.rows, columns_);
        MultiplySmall(products);
      }
    });
  }
};

// The parts follow from the sizes alone, and so does the result.
class LongSums final : public Narrow {
 public:
  explicit LongSums(const Signature& signature)
      : Narrow(signature),
        parts_(std::min(CeilDiv(kMostParts, batches_), depth_ / kShortestLongSum)),
        size_(RoundUp(rows_ * columns_, kLanes)) {
    workspace_size = batches_ * parts_ * size_ * sizeof(double);
  }

  void Run(Pool& pool, const npukit_kernel_launch& launch) const override {
    auto* partials = reinterpret_cast<double*>(AddressOf(launch.workspace));
    pool.Run(batches_ * parts_, [&](int64_t i) { SumPart(launch, i / parts_, i % parts_, partials + i * size_); });
    for (int64_t batch = 0; batch < batches_; ++batch) {
      double* totals = partials + batch * parts_ * size_;
      if (parts_ > 1) {
        FindFolds(NPUKIT_SUM, NPUKIT_FLOAT64).columns(totals, totals + size_, parts_ - 1, size_, size_);
      }
      float result[kTallestResult * kWidestResult];
      std::copy_n(totals, size_, result);
      WriteMatrix(ProductsAt(launch, batch, 1).c, result, columns_);
    }
  }

 private:
  void SumPart(const npukit_kernel_launch& launch, int64_t batch, int64_t part, double* totals) const {
    float sums[kTallestResult * kWidestResult];
    std::fill_n(sums, size_, 0);
    std::fill_n(totals, size_, 0);
    const SmallProducts whole = ProductsAt(launch, batch, 1);
    const auto add = FindFolds(NPUKIT_SUM, NPUKIT_FLOAT32).columns;
    const int64_t end = depth_ * (part + 1) / parts_;
    for (int64_t k = depth_ * part / parts_; k < end; k += kSlab) {
      SmallProducts slab = whole;
      slab.a = whole.a.Submatrix(0, k, rows_, std::min(kSlab, end - k));
      slab.b = whole.b.Submatrix(k, 0, slab.a.columns, columns_);
      slab.c = {reinterpret_cast<std::byte*>(sums), NPUKIT_FLOAT32, rows_, columns_, columns_, 1};
      MultiplySmall(slab);
      add(totals, sums, 1, size_, size_);
    }
  }

  const int64_t parts_;
  const int64_t size_;  // Of a padded result.
};

}  // namespace

std::unique_ptr<Plan> TrySmallMatmul(const kit::Parsed<kernels::Matmul>& request) {
  const Operand& out = request.operands[Request::kOut];
  const Operand& b = request.operands[Request::kB];
  const bool is_bare = !request.operands[Request::kBias].present && request.attributes.alpha == 1 &&
                       request.attributes.epilogue == NPUKIT_EPILOGUE_NONE;
  if (!is_bare || b.dtype != NPUKIT_FLOAT32 || b.strides[2] != 1 || out.sizes[2] > kWidestResult) {
    return nullptr;
  }
  if (b.sizes[1] <= kLongestShortSum && out.strides[2] == 1) {
    return std::make_unique<ShortSums>(request);
  }
  if (b.sizes[1] >= kShortestLongSum && out.sizes[1] <= kTallestResult) {
    return std::make_unique<LongSums>(request);
  }
  return nullptr;
}

}  // namespace npukit::host

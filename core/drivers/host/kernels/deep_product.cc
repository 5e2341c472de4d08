#include "core/drivers/host/kernels/deep_product.h"

#include <bit>

namespace npukit::host {
namespace {

constexpr int64_t kShortestPart = 2 * kMostSteps;
constexpr int64_t kMostParts = 16;
constexpr int64_t kLargestResult = 1 << 18;
constexpr int64_t kSumsInChunk = 4096;

int64_t PartLength(int64_t depth) {
  const int64_t parts = std::min(int64_t(std::bit_floor(uint64_t(depth / kShortestPart))), kMostParts);
  return RoundUp(CeilDiv(depth, parts), 2 * kLanes);
}

}  // namespace

bool DeepProduct::Suits(const Product& shape) {
  return shape.windows == nullptr && shape.depth() >= 2 * kShortestPart &&
         shape.rows() * shape.columns() <= kLargestResult &&
         shape.depth() >= 4 * std::max(shape.rows(), shape.columns());
}

DeepProduct::DeepProduct(const Product& shape, int threads)
    : length_(PartLength(shape.depth())),
      parts_(CeilDiv(shape.depth(), length_)),
      part_size_(shape.rows() * RoundUp(shape.columns(), kProductColumns)),
      tiling_(PartOf(shape, 0, nullptr), parts_, threads) {}

void DeepProduct::Run(Pool& pool, const Product& product, std::byte* workspace) const {
  tiling_.Run(pool, [&](int64_t part) { return PartOf(product, part, workspace); });
  const ValueBlock<float> first(reinterpret_cast<float*>(workspace), product.rows(), product.columns());
  const int64_t height = CeilDiv(kSumsInChunk, first.pitch);
  pool.Run(CeilDiv(first.rows, height), [&](int64_t chunk) {
    const int64_t row = chunk * height;
    ValueBlock<float> sums = first.Rows(row, std::min(height, first.rows - row));
    for (int64_t part = 1; part < parts_; ++part) {
      sums.Set(NPUKIT_OP_ADD, sums, Tile::Dense(sums.data + part * part_size_));
    }
    product.Finish(sums, row, 0, false);
  });
}

Product DeepProduct::PartOf(const Product& product, int64_t part, std::byte* workspace) const {
  const ValueBlock<float> sums(reinterpret_cast<float*>(workspace) + part * part_size_, product.rows(),
                               product.columns());
  Product partial = {sums.matrix(), product.left, product.right};
  partial.first_step = part * length_;
  partial.most_steps = length_;
  return partial;
}

}  // namespace npukit::host

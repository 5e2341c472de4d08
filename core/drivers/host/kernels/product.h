// One matrix product, cut into tiles of its result that threads claim. No sum depends on how it is cut.
#pragma once

#include <algorithm>

#include "core/drivers/host/kernels/block.h"
#include "core/drivers/host/pool.h"

namespace npukit::host {

// A matrix whose columns, or rows, come in equal pieces that lie `jump` elements apart, like the images of a batch.
struct Pieces {
  Pieces(const Matrix& whole = {}) : first(whole) {}
  Pieces(const Matrix& first, int64_t count, int64_t jump) : first(first), count(count), jump(jump) {}

  int64_t rows() const { return first.rows * (stacked ? count : 1); }
  int64_t columns() const { return first.columns * (stacked ? 1 : count); }
  Pieces Transposed() const;

  // Calls `visit(part, row, column)` for each part of a block, with its place in the block.
  template <class Visit>
  void ForEachPart(int64_t row, int64_t column, int64_t height, int64_t width, Visit visit) const {
    const int64_t length = stacked ? first.rows : first.columns, begin = stacked ? row : column;
    for (int64_t done = 0, total = stacked ? height : width, size; done < total; done += size) {
      const int64_t piece = count == 1 ? 0 : (begin + done) / length, inside = begin + done - piece * length;
      size = std::min(length - inside, total - done);
      Matrix part = stacked ? first.Submatrix(inside, column, size, width) : first.Submatrix(row, inside, height, size);
      part.data += piece * jump * vm::SizeOf(first.dtype);
      visit(part, stacked ? done : 0, stacked ? 0 : done);
    }
  }
  // The block, with null data unless it lies in one piece.
  Matrix Whole(int64_t row, int64_t column, int64_t height, int64_t width) const;

  Matrix first;
  int64_t count = 1, jump = 0;
  bool stacked = false;  // The pieces are rows.
};

// out = epilogue(alpha * scale * (left @ right) + beta * bias + addend)
struct Product {
  Pieces out, left, right;
  Matrix bias{};  // Absent if it has no rows.
  double alpha = 1, beta = 1;
  npukit_epilogue epilogue = NPUKIT_EPILOGUE_NONE;
  // The rest are for convolutions. A scale comes with a bias that varies in the same one direction.
  Matrix scale{};
  Pieces addend{};
  const Windows* windows = nullptr;  // Stands for `right`.
  // The columns of `left` that count.
  int64_t first_step = 0, most_steps = INT64_MAX;

  int64_t rows() const { return out.rows(); }
  int64_t columns() const { return out.columns(); }
  int64_t depth() const { return std::min(left.columns() - first_step, most_steps); }
  Product Transposed() const;

  // Takes the sums of the block at that place to `out`, and spoils them.
  template <class T>
  void Finish(const ValueBlock<T>& sums, int64_t row, int64_t column, bool has_bias) const;
};

inline constexpr int64_t kMostSteps = 512;  // A panel has this many rows of 4-byte words.

// Whether this CPU multiplies bfloat16 numbers in pairs.
bool HasPairs();

// The tiles of `batches` products of one shape, in float32 or halves.
class Tiling {
 public:
  Tiling(const Product& shape, int64_t batches, int threads);

  // `product(batch)` gives each.
  template <class Products>
  void Run(Pool& pool, const Products& product) const {
    const auto run = [&](int64_t chunk) {
      for (int64_t i = chunk * each_; i < std::min((chunk + 1) * each_, tiles_); ++i) {
        // Threads of one speed take turns.
        const int64_t next = i + 1 < (chunk + 1) * each_ ? i + 1 : i + 1 + (threads_ - 1) * each_;
        const auto [batch, region] = Locate(i);
        const auto [next_batch, next_region] = next < tiles_ ? Locate(next) : std::pair{batch, Region{}};
        RunTile(product(batch), region, product(next_batch), next_region);
      }
    };
    pool.Run(chunks_, run, /*in_turns=*/true);
  }

 private:
  std::pair<int64_t, Region> Locate(int64_t tile) const;
  void RunTile(const Product& product, const Region& tile, const Product& next_product, const Region& next) const;

  int64_t rows_, columns_, height_, width_, panel_depth_;
  int64_t tiles_, halved_, each_, chunks_, threads_;
  bool pairs_;
};

}  // namespace npukit::host

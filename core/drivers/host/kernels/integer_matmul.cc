// Matmul of bytes: on the matrix unit if there is one and the rows repay its packing, and otherwise in pairs of 16
// bits.
#include "core/drivers/host/kernels/block.h"
#include "core/drivers/host/kernels/matrix_unit.h"
#include "core/drivers/host/kernels/quantized_product.h"

namespace npukit::host {
namespace {

using OfBytes = kernels::IntegerMatmul;

class IntegerMatmul final : public Plan {
 public:
  explicit IntegerMatmul(const kit::Parsed<OfBytes>& request)
      : Plan(request),
        rows_(SizesOf(OfBytes::kA, 2)[0]),
        columns_(SizesOf(OfBytes::kB, 2)[1]),
        depth_(operands[OfBytes::kA].sizes[1]),
        height_(EvenPart(rows_, kTallest, kLanes)),
        in_pairs_({.in_pairs = true}, rows_, columns_, depth_, depth_) {
    ExpectSizes(OfBytes::kOut, {rows_, columns_});
    ExpectSizes(OfBytes::kB, {depth_, columns_});
    const DType left = operands[OfBytes::kA].dtype;
    DeclineUnless((left == NPUKIT_INT8 || left == NPUKIT_UINT8) && operands[OfBytes::kB].dtype == NPUKIT_INT8 &&
                      operands[OfBytes::kOut].dtype == NPUKIT_INT32,
                  "an operand has another dtype");
    cost = double(rows_) * double(columns_) * double(depth_) / 2;
    on_unit_ = HasMatrixUnit(NPUKIT_INT8) && rows_ >= kFewestRowsOnUnit && Compile();
    workspace_size = on_unit_ ? 0 : in_pairs_.workspace_size();
  }

  void Run(Pool& pool, const npukit_kernel_launch& launch) const override {
    const auto matrix = [&](int i) { return MatrixOf(operands[i], launch.buffers[i], {}); };
    const Matrix out = matrix(OfBytes::kOut);
    const Matrix a = matrix(OfBytes::kA);
    const Matrix b = matrix(OfBytes::kB);
    if (!on_unit_) {
      in_pairs_.Run(pool, {.out = out, .a = a, .codes = b.Transposed()}, AddressOf(launch.workspace));
      return;
    }
    const int64_t across = CeilDiv(columns_, kPanelWidth);
    pool.Run(CeilDiv(rows_, height_) * across, [&](int64_t block) {
      thread_local Scratch scratch;
      const int64_t row = block / across * height_;
      const int64_t column = block % across * kPanelWidth;
      const int64_t height = std::min(height_, rows_ - row);
      const int64_t width = std::min(kPanelWidth, columns_ - column);
      const int64_t size = height * kPanelWidth;
      auto* sums = scratch.Reserve<int32_t>(2 * size);
      for (int64_t done = 0; done < depth_; done += kExactTerms) {
        const int64_t terms = std::min(kExactTerms, depth_ - done);
        const UnitProduct& unit = units_[EdgesOf(height, width, terms)];
        int32_t* part = done == 0 ? sums : sums + size;
        unit.Run(a.Submatrix(row, done, height, terms).data, b.Submatrix(done, column, terms, width).data, part);
        if (done > 0) {
          const Tile both[] = {Tile::Dense(sums), Tile::Dense(part)};
          FindLoop(NPUKIT_OP_ADD, NPUKIT_INT32)(sums, both, size);
        }
      }
      WriteMatrix(out.Submatrix(row, column, height, width), sums, kPanelWidth);
    });
  }

 private:
  static constexpr int64_t kTallest = 256;
  static constexpr int64_t kFewestRowsOnUnit = 32;
  // oneDNN may pass a sum through float32, in which one of this many terms is exact.
  static constexpr int64_t kExactTerms = 512;

  // The last block in each direction may be smaller.
  int EdgesOf(int64_t height, int64_t width, int64_t terms) const {
    return (height != height_ ? 1 : 0) + (width != kPanelWidth ? 2 : 0) + (terms != kExactTerms ? 4 : 0);
  }

  bool Compile() {
    const Matrix a = MatrixOf(operands[OfBytes::kA], {}, {});
    const Matrix b = MatrixOf(operands[OfBytes::kB], {}, {});
    const auto is_plain = [](const Matrix& m) {
      return (m.column_stride == 1 && m.row_stride >= m.columns) || (m.row_stride == 1 && m.column_stride >= m.rows);
    };
    if (!is_plain(a) || !is_plain(b)) {
      return false;
    }
    for (int edges = 0; edges < std::ssize(units_); ++edges) {
      const int64_t height = edges & 1 ? rows_ % height_ : height_;
      const int64_t width = edges & 2 ? columns_ % kPanelWidth : kPanelWidth;
      const int64_t terms = edges & 4 ? depth_ % kExactTerms : kExactTerms;
      if (height * width * terms == 0 || width > columns_ || terms > depth_) {
        continue;
      }
      const auto unit =
          UnitProduct::Make(a.Submatrix(0, 0, height, terms), b.Submatrix(0, 0, terms, width), kPanelWidth);
      if (!unit) {
        return false;
      }
      units_[edges] = *unit;
    }
    return true;
  }

  const int64_t rows_;
  const int64_t columns_;
  const int64_t depth_;
  const int64_t height_;
  const QuantizedProduct in_pairs_;
  bool on_unit_ = false;
  UnitProduct units_[8];
};

}  // namespace

std::unique_ptr<Plan> MakePlan(const kit::Parsed<kernels::IntegerMatmul>& request, Pool& /*pool*/) {
  return std::make_unique<IntegerMatmul>(request);
}

}  // namespace npukit::host

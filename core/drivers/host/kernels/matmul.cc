// Matmul: chooses among panels, the matrix unit, and plain blocks for doubles and for a few rows.
#include "core/drivers/host/kernels/deep_product.h"
#include "core/drivers/host/kernels/matrix_unit.h"
#include "core/drivers/host/kernels/small_matmul.h"

namespace npukit::host {
namespace {

using enum kernels::Matmul::OperandIndex;

// Below this many multiplications a matrix, generating code for it does not pay.
constexpr double kLeastForMatrixUnit = 1 << 20;

class Matmul final : public Plan {
 public:
  Matmul(const kit::Parsed<kernels::Matmul>& request, int threads)
      : Plan(request), attributes_(request.attributes), batches_(SizesOf(kOut, 3)[0]) {
    const Sizes& out = operands[kOut].sizes;
    depth_ = SizesOf(kA, 3)[2];
    ExpectSizes(kA, {batches_, out[1], depth_});
    ExpectSizes(kB, {batches_, depth_, out[2]});
    ExpectSizes(kBias, out);
    const DType dtype = operands[kA].dtype;
    DeclineUnless(vm::IsFloat(dtype) && operands[kB].dtype == dtype, "the inputs must be floats of one dtype");
    DeclineUnless(vm::ValueType(operands[kOut].dtype) == vm::ValueType(dtype), "the output has another dtype");
    cost = double(batches_) * out[1] * out[2] * depth_ / (out[1] * out[2] <= 64 ? 1 : 2);

    // out^T = b^T a^T, where that gives few rows, or rows that run along memory.
    const bool few_columns = out[2] <= kThinRows && out[2] < out[1];
    transposed_ = few_columns || (out[1] > kThinRows && operands[kOut].strides[1] == 1 && out[2] > 1);
    const Product shape = Slice(nullptr, 0);
    rows_ = shape.rows(), columns_ = shape.columns();
    ChooseBlock(shape.right.first);
    if (rows_ <= kThinRows || dtype == NPUKIT_FLOAT64) return;
    on_unit_ = HasMatrixUnit(dtype) && double(rows_) * columns_ * depth_ >= kLeastForMatrixUnit && Compile(shape);
    if (on_unit_) return;
    if (batches_ == 1 && DeepProduct::Suits(shape)) {
      workspace_size = deep_.emplace(shape, threads).workspace_size();
    } else {
      tiling_.emplace(shape, batches_, threads);
    }
  }

  void Run(Pool& pool, const npukit_kernel_launch& launch) const override {
    if (deep_) return deep_->Run(pool, Slice(launch.buffers, 0), AddressOf(launch.workspace));
    if (tiling_) return tiling_->Run(pool, [&](int64_t batch) { return Slice(launch.buffers, batch); });
    const int64_t across = CeilDiv(columns_, width_), blocks = CeilDiv(rows_, height_) * across;
    const int64_t total = batches_ * blocks, each = std::clamp<int64_t>(32768 * total / cost, 1, total);
    const auto run = operands[kOut].dtype == NPUKIT_FLOAT64 ? &Matmul::RunBlock<double> : &Matmul::RunBlock<float>;
    pool.Run(CeilDiv(total, each), [&](int64_t chunk) {
      for (int64_t i = chunk * each; i < std::min((chunk + 1) * each, total); ++i) {
        (this->*run)(Slice(launch.buffers, i / blocks), i % blocks / across * height_, i % across * width_);
      }
    });
  }

 private:
  Product Slice(const npukit_buffer* buffers, int64_t batch) const {
    const auto slice = [&](int i) {
      return operands[i].present ? MatrixOf(operands[i], buffers ? buffers[i] : npukit_buffer{}, {batch}) : Matrix{};
    };
    const Product product = {slice(kOut),       slice(kA),        slice(kB),           slice(kBias),
                             attributes_.alpha, attributes_.beta, attributes_.epilogue};
    return transposed_ ? product.Transposed() : product;
  }

  void ChooseBlock(const Matrix& right) {
    if (rows_ <= kThinRows) {
      // Lines of `right` are read whole if they run along the depth, and in long pieces if not.
      const int64_t least = right.row_stride == 1 ? kLanes : 256;
      height_ = rows_;
      width_ = std::min(columns_, std::max(least, RoundUp(CeilDiv(32768, depth_), kLanes)));
      return;
    }
    for (const auto& [rows, columns] :
         {std::pair<int64_t, int64_t>{512, 192}, {256, 192}, {256, 128}, {256, 64}, {128, 64}, {64, 64}}) {
      height_ = EvenPart(rows_, rows, 4);
      width_ = EvenPart(columns_, columns, kPanelWidth);
      if (batches_ * CeilDiv(rows_, height_) * CeilDiv(columns_, width_) >= 8) break;
    }
  }

  // Blocks at the bottom and right edges may be smaller.
  bool Compile(const Product& shape) {
    for (int edges = 0; edges < 4; ++edges) {
      const int64_t height = edges & 1 ? rows_ % height_ : height_, width = edges & 2 ? columns_ % width_ : width_;
      if (height == 0 || width == 0) continue;
      const Matrix a = shape.left.first.Submatrix(0, 0, height, depth_),
                   b = shape.right.first.Submatrix(0, 0, depth_, width);
      if (!(units_[edges] = UnitProduct::Make(a, b, RoundUp(width, kProductColumns)))) return false;
    }
    return true;
  }

  template <class T>
  void RunBlock(const Product& product, int64_t row, int64_t column) const {
    thread_local Scratch scratch;
    ValueBlock<T> sum(scratch, std::min(height_, rows_ - row), std::min(width_, columns_ - column));
    const Matrix a = product.left.first.Submatrix(row, 0, sum.rows, depth_);
    const Matrix b = product.right.first.Submatrix(0, column, depth_, sum.columns);
    if (on_unit_) {
      units_[(sum.rows != height_) | (sum.columns != width_) << 1]->Run(a.data, b.data, sum.data);
    } else {
      sum.Clear();
      sum.AddProduct(a, b);
    }
    product.Finish(sum, row, column, false);
  }

  const kernels::Matmul::Attributes attributes_;
  const int64_t batches_;
  int64_t rows_, columns_, depth_, height_, width_;
  bool transposed_, on_unit_ = false;
  std::optional<Tiling> tiling_;
  std::optional<DeepProduct> deep_;
  std::optional<UnitProduct> units_[4];
};

}  // namespace

std::unique_ptr<Plan> MakePlan(const kit::Parsed<kernels::Matmul>& request, Pool& pool) {
  auto general = std::make_unique<Matmul>(request, pool.threads());  // It checks the request.
  std::unique_ptr<Plan> small = TrySmallMatmul(request);
  return small ? std::move(small) : std::move(general);
}

}  // namespace npukit::host

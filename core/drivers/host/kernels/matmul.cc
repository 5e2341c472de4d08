// Matmul, cut into tiles of the output by its shape alone. Threads claim tiles, and oneDNN runs each in one thread:
// its own division of the work would stall on a thread that has lost its core.
#include <algorithm>
#include <cmath>
#include <optional>

#include "core/drivers/host/kernels/block.h"
#include "core/drivers/host/kernels/onednn.h"

namespace npukit::host {
namespace {

enum { kOut, kLeft, kRight, kBias };

// Below this many multiplications a matrix, generating code for it does not pay.
constexpr double kLeastForOneDnn = 1 << 20;
// Converted panels of halves are this deep.
constexpr int64_t kPanelDepth = 512;

// One shape of tile, compiled by oneDNN: c = a @ b, or c += a @ b.
class TileProduct {
 public:
  static std::optional<TileProduct> Make(const Matrix& a, const Matrix& b, int64_t pitch, bool adds) {
    const auto layout = [](const Matrix& m) {
      // A dimension of size 1 may have any stride, but oneDNN wants to see a row-major or column-major matrix.
      const bool by_rows = m.column_stride == 1 || (m.columns == 1 && m.row_stride != 1);
      const int64_t down = by_rows ? (m.rows == 1 ? m.columns : m.row_stride) : (m.rows == 1 ? 1 : m.row_stride);
      const int64_t along = by_rows ? 1 : m.columns == 1 ? m.rows : m.column_stride;
      return dnnl::memory::desc({m.rows, m.columns}, onednn::TypeOf(m.dtype), {down, along}, true);
    };
    const auto left = layout(a), right = layout(b);
    if (!left || !right) return {};
    dnnl::primitive_attr attributes = onednn::PlanFor(1);
    dnnl::post_ops after;
    if (adds) after.append_sum();
    attributes.set_post_ops(after);
    const auto out = layout({nullptr, NPUKIT_FLOAT32, a.rows, b.columns, pitch, 1});
    const dnnl::matmul::primitive_desc description(onednn::Engine(), left, right, out, attributes, true);
    if (!onednn::IsFast(description)) return {};
    if (a.dtype != NPUKIT_FLOAT32 && !std::string_view(description.impl_info_str()).starts_with("brg")) return {};
    return TileProduct{dnnl::matmul(description), left, right, out, description.scratchpad_desc()};
  }

  void Run(void* a, void* b, void* c) const {
    thread_local Scratch scratch;
    thread_local onednn::Runner runner(nullptr);
    runner.Run(primitive, {{DNNL_ARG_SRC, left, a},
                           {DNNL_ARG_WEIGHTS, right, b},
                           {DNNL_ARG_DST, out, c},
                           {DNNL_ARG_SCRATCHPAD, scratchpad, scratch.Reserve(scratchpad.get_size())}});
  }

  dnnl::matmul primitive;
  dnnl::memory::desc left, right, out, scratchpad;
};

// The layout of a panel as float32, which keeps the direction that it runs in.
Matrix Converted(const Matrix& panel, std::byte* data) {
  if (panel.column_stride != 1 && panel.row_stride == 1) return Converted(panel.Transposed(), data).Transposed();
  return {data, NPUKIT_FLOAT32, panel.rows, panel.columns, panel.columns, 1};
}

std::byte* Convert(const Matrix& panel, Scratch& scratch) {
  const Matrix target = Converted(panel, scratch.Reserve(4 * panel.rows * panel.columns));
  const Matrix source = target.column_stride == 1 && target.row_stride == panel.columns ? panel : panel.Transposed();
  ReadMatrix(source, target.data, source.columns);
  return target.data;
}

class Matmul final : public Plan {
 public:
  Matmul(const npukit_kernel& kernel, Attributes& attributes)
      : Plan(kernel, 3, 1),
        alpha_(attributes.Real("alpha", 1)),
        beta_(attributes.Real("beta", 1)),
        epilogue_(attributes.Integer("epilogue", NPUKIT_EPILOGUE_NONE)),
        batches_(SizesOf(kOut, 3)[0]) {
    const Sizes& out = operands[kOut].sizes;
    depth_ = SizesOf(kLeft, 3)[2];
    Expect(kLeft, {batches_, out[1], depth_});
    Expect(kRight, {batches_, depth_, out[2]});
    Expect(kBias, out);
    const DType dtype = operands[kLeft].dtype;
    DeclineUnless(vm::IsFloat(dtype) && operands[kRight].dtype == dtype, "the inputs must be floats of one dtype");
    DeclineUnless(vm::ValueType(operands[kOut].dtype) == vm::ValueType(dtype), "the output has another dtype");
    DeclineUnless(epilogue_ >= 0 && epilogue_ <= NPUKIT_EPILOGUE_GELU, "unknown epilogue");
    cost = double(batches_) * out[1] * out[2] * depth_ / (out[1] * out[2] <= 64 ? 1 : 2);

    // out^T = b^T a^T, where that gives few rows, or rows that run along memory.
    const bool few_columns = out[2] <= kThinRows && out[2] < out[1];
    transposed_ = few_columns || (out[1] > kThinRows && operands[kOut].strides[1] == 1 && out[2] > 1);
    const Matrices m = Slices(nullptr, 0);
    rows_ = m.out.rows;
    columns_ = m.out.columns;
    ChooseTile(m);
    if (dtype != NPUKIT_FLOAT64 && rows_ > kThinRows && double(rows_) * columns_ * depth_ >= kLeastForOneDnn) {
      in_place_ = m.out.dtype == NPUKIT_FLOAT32 && m.out.column_stride == 1 && !operands[kBias].present &&
                  alpha_ == 1 && !epilogue_;
      compiled_ = Compile(m) || (converts_ = true, Compile(m));
      in_place_ &= compiled_;
    }
  }

  void Run(Pool& pool, const npukit_kernel_launch& launch) const override {
    const int64_t across = CeilDiv(columns_, width_), tiles = CeilDiv(rows_, height_) * across;
    const int64_t total = batches_ * tiles, each = std::clamp<int64_t>(32768 * total / cost, 1, total);
    pool.Run(CeilDiv(total, each), [&](int64_t chunk) {
      for (int64_t i = chunk * each; i < std::min((chunk + 1) * each, total); ++i) {
        const Matrices m = Tile(Slices(launch.buffers, i / tiles), i % tiles / across * height_, i % across * width_);
        m.out.dtype == NPUKIT_FLOAT64 ? RunTile<double>(m) : RunTile<float>(m);
      }
    });
  }

 private:
  struct Matrices {
    Matrix out, left, right, bias;
  };

  Matrices Slices(const npukit_buffer* buffers, int64_t batch) const {
    const auto slice = [&](int i) {
      if (!operands[i].present) return Matrix{};
      const Matrix matrix = operands[i].Slice(buffers ? buffers[i] : npukit_buffer{}, {batch});
      return transposed_ ? matrix.Transposed() : matrix;
    };
    return {slice(kOut), slice(transposed_ ? kRight : kLeft), slice(transposed_ ? kLeft : kRight), slice(kBias)};
  }

  Matrices Tile(const Matrices& m, int64_t row, int64_t column) const {
    const int64_t height = std::min(height_, rows_ - row), width = std::min(width_, columns_ - column);
    return {m.out.Block(row, column, height, width), m.left.Block(row, 0, height, depth_),
            m.right.Block(0, column, depth_, width), m.bias.Block(row, column, height, width)};
  }

  void ChooseTile(const Matrices& m) {
    if (rows_ <= kThinRows) {
      // Lines of `right` are read whole if they run along the depth, and in long pieces if not.
      const int64_t least = m.right.row_stride == 1 ? kLanes : 256;
      height_ = rows_;
      width_ = std::min(columns_, std::max(least, RoundUp(CeilDiv(32768, depth_), kLanes)));
      return;
    }
    // oneDNN's registers hold 24 columns with AVX2, and 64 with AVX-512.
    const int64_t unit = std::string_view(InstructionSet()).starts_with("AVX3") ? 64 : 48;
    const auto even = [](int64_t size, int64_t most, int64_t multiple) {
      return std::min(size, RoundUp(CeilDiv(size, CeilDiv(size, most)), multiple));
    };
    for (const auto& [rows, columns] :
         {std::pair<int64_t, int64_t>{512, 192}, {256, 192}, {256, 2 * unit}, {256, unit}, {128, unit}, {64, unit}}) {
      height_ = even(rows_, rows, 4);
      width_ = even(columns_, columns, unit);
      if (batches_ * CeilDiv(rows_, height_) * CeilDiv(columns_, width_) >= 8) break;
    }
  }

  // A product for each shape: tiles at the bottom and right edges, and the last panel, may be smaller.
  bool Compile(const Matrices& m) {
    const int64_t panel = converts_ ? kPanelDepth : depth_;
    for (int variant = 0; variant < 8; ++variant) {
      const int64_t height = variant & 1 ? rows_ % height_ : height_, width = variant & 2 ? columns_ % width_ : width_;
      const int64_t depth = variant & 4 ? depth_ % panel : depth_ >= panel ? panel : 0;
      if (height == 0 || width == 0 || depth == 0) continue;
      Matrix a = m.left.Block(0, 0, height, depth), b = m.right.Block(0, 0, depth, width);
      if (converts_) a = Converted(a, nullptr), b = Converted(b, nullptr);
      if (converts_) in_place_ = false;
      const int64_t pitch = in_place_ ? m.out.row_stride : RoundUp(width, kProductColumns);
      if (!(products_[variant] = TileProduct::Make(a, b, pitch, converts_))) return false;
    }
    return true;
  }

  template <class T>
  void RunTile(const Matrices& m) const {
    thread_local Scratch scratch, left_scratch, right_scratch;
    const int variant = (m.out.rows != height_) | (m.out.columns != width_) << 1;
    if (in_place_) return products_[variant]->Run(m.left.data, m.right.data, m.out.data);
    Block<T> sum(scratch, m.out.rows, m.out.columns);
    if (!compiled_ || converts_) sum.Clear();
    if (!compiled_) {
      sum.AddProduct(m.left, m.right);
    } else if (!converts_) {
      products_[variant]->Run(m.left.data, m.right.data, sum.data);
    } else {
      for (int64_t k = 0; k < depth_; k += kPanelDepth) {
        const int64_t depth = std::min(kPanelDepth, depth_ - k);
        products_[variant | (depth != kPanelDepth) << 2]->Run(
            Convert(m.left.Block(0, k, sum.rows, depth), left_scratch),
            Convert(m.right.Block(k, 0, depth, sum.columns), right_scratch), sum.data);
      }
    }
    // A few rows at a time, so that each step finds them in the L1 cache.
    const int64_t step = std::max<int64_t>(2048 / sum.pitch, 1);
    for (int64_t row = 0; row < sum.rows; row += step) {
      Block<T> part = sum;
      part.data = sum.row(row);
      part.rows = std::min(step, sum.rows - row);
      Finish(part, m.bias.Block(row, 0, part.rows, part.columns));
      part.Write(m.out.Block(row, 0, part.rows, part.columns));
    }
  }

  template <class T>
  void Finish(Block<T>& sum, const Matrix& bias) const {
    thread_local Scratch scratch;
    Block<T> other(scratch, sum.rows, sum.columns);
    if (alpha_ != 1) sum.Set(NPUKIT_OP_MUL, sum, Constant<T>(alpha_));
    if (operands[kBias].present) {
      other.Read(bias);
      sum.Set(NPUKIT_OP_FMA, other, Constant<T>(beta_), sum);
    }
    if (epilogue_ == NPUKIT_EPILOGUE_RELU) sum.Set(NPUKIT_OP_MAX, sum, Constant<T>(0));
    if (epilogue_ == NPUKIT_EPILOGUE_GELU) {
      other.Set(NPUKIT_OP_MUL, sum, Constant<T>(M_SQRT1_2));
      other.Set(NPUKIT_OP_ERF, other);
      other.Set(NPUKIT_OP_FMA, other, Constant<T>(0.5), Constant<T>(0.5));
      sum.Set(NPUKIT_OP_MUL, sum, other);
    }
  }

  const double alpha_, beta_;
  const int64_t epilogue_, batches_;
  int64_t rows_, columns_, depth_, height_, width_;
  bool transposed_;
  bool compiled_ = false;  // oneDNN runs the tiles.
  bool converts_ = false;  // It gets panels of float32, as it lacks the dtype or the layout.
  bool in_place_ = false;  // It writes the output itself.
  std::optional<TileProduct> products_[8];
};

}  // namespace

std::unique_ptr<Plan> PlanMatmul(const npukit_kernel& kernel, Attributes& attributes, Pool&) {
  return std::make_unique<Matmul>(kernel, attributes);
}

}  // namespace npukit::host

// A tile goes through its depth a slab at a time, and through each slab a panel of `right` at a time. The panel is
// copied to stay in the L2 cache while every row of `left` passes it, and the next one is fetched meanwhile. That
// leaves little for a cache of packed weights to save.
#include "core/drivers/host/kernels/product.h"

#include <cmath>

#include "core/drivers/host/kernels/onednn.h"

namespace npukit::host {
namespace {

constexpr int64_t kTallestTile = 516, kWidestTile = 512;
constexpr int64_t kTilesForThread = 4;
constexpr double kLeastChunk = 1 << 19;  // Multiplications that outweigh sharing them.
constexpr int64_t kLine = 64;
// A tile with no more rows reads a panel too few times to repay packing it.
constexpr int64_t kFewRows = 48;

bool RunsAlongRows(const Matrix& matrix) { return matrix.column_stride == 1 || matrix.columns == 1; }

void PackPairs(const Matrix& part, uint32_t* pairs) {
  if (part.column_stride == 1) return PairRows(part, pairs);
  auto* target = reinterpret_cast<std::byte*>(pairs);
  const bool in_words = part.row_stride == 1 && part.column_stride % 2 == 0 && uintptr_t(part.data) % 4 == 0;
  const int64_t words = in_words ? part.rows / 2 : 0;
  if (words) ReadMatrix({part.data, NPUKIT_INT32, words, part.columns, 1, part.column_stride / 2}, target, kPanelWidth);
  for (int64_t row = 2 * words; row < RoundUp(part.rows, 2); ++row) {
    uint16_t zero = 0;
    const Matrix zeros = {reinterpret_cast<std::byte*>(&zero), part.dtype, 1, part.columns, 0, 0};
    CopyMatrix({target + row / 2 * 4 * kPanelWidth + row % 2 * 2, part.dtype, 1, part.columns, 0, 2},
               row < part.rows ? part.Submatrix(row, 0, 1, part.columns) : zeros);
  }
}

const void* PackRight(const Product& p, const Region& panel, bool pairs) {
  thread_local Scratch scratch;
  uint32_t* words = scratch.Reserve<uint32_t>(kMostSteps * kUnfoldedPitch);
  if (p.windows) return Unfold(*p.windows, panel, reinterpret_cast<float*>(words)), words;
  p.right.ForEachPart(
      panel.row, panel.column, panel.height, panel.width, [&](const Matrix& part, auto row, auto column) {
        pairs ? PackPairs(part, words + column) : ReadMatrix(part, words + row * kPanelWidth + column, kPanelWidth);
      });
  return words;
}

// Its data is null unless the inner loop can read it, and its rows spread over the cache's sets.
Matrix RightInPlace(const Product& p, const Region& panel) {
  if (p.windows || !IsPlain(p.right.first.dtype) || panel.width % kLanes != 0) return {};
  const Matrix whole = p.right.Whole(panel.row, panel.column, panel.height, panel.width);
  const bool spreads = whole.row_stride % kLanes == 0 && whole.row_stride % (8 * kPanelWidth) != 0;
  return whole.column_stride == 1 && spreads ? whole : Matrix{};
}

// In place if the inner loop can read it there.
Matrix PackLeft(const Pieces& left, const Region& slab, bool pairs) {
  const Matrix whole = left.Whole(slab.row, slab.column, slab.height, slab.width);
  if (whole.data && RunsAlongRows(whole) && (pairs ? slab.width % 2 == 0 : IsPlain(whole.dtype))) return whole;
  thread_local Scratch scratch;
  const DType dtype = pairs ? NPUKIT_BFLOAT16 : NPUKIT_FLOAT32;
  // An odd number of lines keeps the rows out of each other's cache sets.
  const int64_t size = vm::SizeOf(dtype), pitch = (CeilDiv(slab.width * size, kLine) | 1) * kLine / size;
  const int64_t width = RoundUp(slab.width, pairs ? 2 : 1);
  const Matrix packed = {scratch.Reserve(slab.height * pitch * size), dtype, slab.height, width, pitch, 1};
  left.ForEachPart(slab.row, slab.column, slab.height, slab.width, [&](const Matrix& part, auto row, auto column) {
    const Matrix target = packed.Submatrix(row, column, part.rows, part.columns);
    pairs ? CopyMatrix(target, part) : ReadMatrix(part, target.data, pitch);
  });
  for (int64_t row = 0; width != slab.width && row < slab.height; ++row) {
    std::memset(packed.Submatrix(row, slab.width, 1, 1).data, 0, size);
  }
  return packed;
}

// The rows of the images that a block of windows covers.
template <class Visit>
void ForEachSource(const Windows& w, const Region& block, Visit visit) {
  const int64_t taps = w.x.taps * w.y.taps, last = (block.column + block.width - 1) / w.x.places;
  for (int64_t row = block.column / w.x.places, count; row <= last; row += count) {
    const int64_t y = row % w.y.places;
    count = std::min(w.y.places - y, last + 1 - row);
    const int64_t top = std::max<int64_t>(w.y.Source(y, 0), 0);
    const int64_t bottom = std::min(w.y.Source(y + count - 1, w.y.taps - 1), w.y.length - 1);
    if (top > bottom) continue;
    const float* first =
        w.data + row / w.y.places * w.image_stride + block.row / taps * w.channel_stride + top * w.row_stride;
    visit(Matrix{reinterpret_cast<std::byte*>(const_cast<float*>(first)), NPUKIT_FLOAT32, block.height / taps,
                 (bottom - top) * w.row_stride + w.x.length, w.channel_stride, 1});
  }
}

// The cache lines of a block of the right side, if it runs along memory one way or the other.
std::span<const std::byte* const> LinesOf(const Product& p, const Region& block) {
  thread_local Scratch scratch;
  constexpr size_t kMost = 8 * kMostSteps;
  const std::byte** const lines = scratch.Reserve<const std::byte*>(kMost);
  size_t count = 0;
  const auto add = [&](Matrix part, auto...) {
    if (part.column_stride != 1) part = part.Transposed();
    const int64_t size = vm::SizeOf(part.dtype);
    for (int64_t row = 0; part.column_stride == 1 && row < part.rows; ++row) {
      const std::byte *line = part.data + row * part.row_stride * size, *end = line + part.columns * size;
      for (line -= uintptr_t(line) % kLine; line < end && count < kMost; line += kLine) lines[count++] = line;
    }
  };
  p.windows ? ForEachSource(*p.windows, block, add)
            : p.right.ForEachPart(block.row, block.column, block.height, block.width, add);
  return {lines, count};
}

}  // namespace

Pieces Pieces::Transposed() const {
  Pieces other(first.Transposed(), count, jump);
  other.stacked = !stacked;
  return other;
}

Matrix Pieces::Whole(int64_t row, int64_t column, int64_t height, int64_t width) const {
  Matrix whole{};
  ForEachPart(row, column, height, width, [&](const Matrix& part, auto, auto) {
    if (part.rows == height && part.columns == width) whole = part;
  });
  return whole;
}

Product Product::Transposed() const {
  return {out.Transposed(), right.Transposed(), left.Transposed(),  bias.Transposed(), alpha, beta,
          epilogue,         scale.Transposed(), addend.Transposed()};
}

template <class T>
void Product::Finish(const ValueBlock<T>& sums, int64_t row, int64_t column, bool has_bias) const {
  thread_local Scratch scratch;
  // A few rows at a time, so that each step finds them in the L1 cache.
  const int64_t step = std::max<int64_t>(2048 / sums.pitch, 1);
  for (int64_t done = 0; done < sums.rows; done += step) {
    ValueBlock<T> sum = sums;
    sum.data = sums.row(done);
    sum.rows = std::min(step, sums.rows - done);
    ValueBlock<T> other(scratch, sum.rows, sum.columns);
    if (alpha != 1) sum.Set(NPUKIT_OP_MUL, sum, Constant<T>(alpha));
    if (bias.rows && !has_bias) {
      other.Read(bias.Submatrix(row + done, column, sum.rows, sum.columns));
      sum.Set(NPUKIT_OP_FMA, other, Constant<T>(beta), sum);
    }
    if (addend.first.rows) {
      addend.ForEachPart(row + done, column, sum.rows, sum.columns,
                         [&](const Matrix& part, auto i, auto j) { ReadMatrix(part, other.row(i) + j, other.pitch); });
      sum.Set(NPUKIT_OP_ADD, sum, other);
    }
    if (epilogue == NPUKIT_EPILOGUE_RELU) sum.Set(NPUKIT_OP_MAX, sum, Constant<T>(0));
    if (epilogue == NPUKIT_EPILOGUE_GELU) {
      other.Set(NPUKIT_OP_MUL, sum, Constant<T>(M_SQRT1_2));
      other.Set(NPUKIT_OP_ERF, other);
      other.Set(NPUKIT_OP_FMA, other, Constant<T>(0.5), Constant<T>(0.5));
      sum.Set(NPUKIT_OP_MUL, sum, other);
    }
    out.ForEachPart(row + done, column, sum.rows, sum.columns,
                    [&](const Matrix& part, auto i, auto j) { WriteMatrix(part, sum.row(i) + j, sum.pitch); });
  }
}

template void Product::Finish(const ValueBlock<float>&, int64_t, int64_t, bool) const;
template void Product::Finish(const ValueBlock<double>&, int64_t, int64_t, bool) const;

bool HasPairs() { return HasAvx512() && onednn::Allows(dnnl::cpu_isa::avx512_core_bf16); }

Tiling::Tiling(const Product& shape, int64_t batches, int threads)
    : rows_(shape.rows()), columns_(shape.columns()), threads_(threads) {
  const Pieces& left = shape.left;
  pairs_ = left.first.dtype == NPUKIT_BFLOAT16 && HasPairs() && !(shape.right.stacked && shape.right.count > 1);
  const int64_t multiple = shape.windows ? shape.windows->x.taps * shape.windows->y.taps : 2 * kLanes;
  panel_depth_ = EvenPart(shape.depth(), kMostSteps * (pairs_ ? 2 : 1) / multiple * multiple, multiple);

  // Each column of tiles reads `left` again, and each row of tiles packs `right` again.
  const bool packs_left = !RunsAlongRows(left.first) || left.count > 1 || !(pairs_ || IsPlain(left.first.dtype));
  const double work = double(batches) * rows_ * columns_ * shape.depth();
  const int64_t wanted = threads == 1 ? 1 : std::min<double>(kTilesForThread * threads, work / kLeastChunk);
  for (int64_t tallest = kTallestTile, widest = kWidestTile;;) {
    height_ = EvenPart(rows_, tallest, kStripRows), width_ = EvenPart(columns_, widest, kPanelWidth);
    tiles_ = batches * CeilDiv(rows_, height_) * CeilDiv(columns_, width_);
    const bool may_narrow = widest > kPanelWidth, may_shorten = tallest > 8 * kStripRows;
    if (tiles_ >= wanted || !(may_narrow || may_shorten)) break;
    (may_narrow && (!packs_left || widest >= height_ || !may_shorten) ? widest : tallest) /= 2;
  }
  each_ = std::clamp<double>(kLeastChunk * tiles_ / work, 1, tiles_);
  // The last tiles are halved, so that the threads finish together.
  halved_ = threads > 1 && each_ == 1 && height_ >= 16 * kStripRows ? std::min<int64_t>(threads, tiles_) : 0;
  tiles_ += halved_;
  chunks_ = CeilDiv(tiles_, each_);
}

std::pair<int64_t, Region> Tiling::Locate(int64_t tile) const {
  const int64_t past = tile - (tiles_ - 2 * halved_), across = CeilDiv(columns_, width_);
  const int64_t whole = past < 0 ? tile : tile - past + past / 2, for_batch = CeilDiv(rows_, height_) * across;
  const int64_t row = whole % for_batch / across * height_, column = whole % across * width_;
  Region region = {row, column, std::min(height_, rows_ - row), std::min(width_, columns_ - column)};
  if (past >= 0) {
    const int64_t upper = std::min(RoundUp(region.height / 2, kStripRows), region.height);
    past % 2 ? (region.row += upper, region.height -= upper) : region.height = upper;
  }
  return {whole / for_batch, region};
}

void Tiling::RunTile(const Product& p, const Region& tile, const Product& next_product, const Region& next) const {
  if (tile.height == 0) return;
  thread_local Scratch sum_scratch, bias_scratch, scale_scratch;
  const int64_t depth = p.depth(), end = tile.column + tile.width;

  // The inner loop adds a bias that is the same for all rows, or all columns.
  const bool by_column = p.bias.row_stride == 0;
  const bool has_bias = p.bias.rows && p.alpha == 1 && p.beta == 1 && (by_column || p.bias.column_stride == 0);
  const auto read = [&](const Matrix& terms, Scratch& scratch) -> const float* {
    if (!has_bias || !terms.rows) return nullptr;
    ValueBlock<float> line(scratch, 1, by_column ? tile.width : tile.height);
    line.Read(by_column ? terms.Submatrix(0, tile.column, 1, tile.width)
                        : terms.Submatrix(tile.row, 0, tile.height, 1).Transposed());
    return line.data;
  };
  const float *bias = read(p.bias, bias_scratch), *scale = read(p.scale, scale_scratch);
  const bool is_final =
      p.alpha == 1 && p.epilogue != NPUKIT_EPILOGUE_GELU && (has_bias || !p.bias.rows) && IsPlain(p.out.first.dtype);

  for (int64_t done = 0; done < depth; done += panel_depth_) {
    const int64_t k = p.first_step + done, steps = std::min(panel_depth_, depth - done), rest = depth - done - steps;
    const Matrix left = PackLeft(p.left, {tile.row, k, tile.height, steps}, pairs_);
    for (int64_t column = tile.column; column < end; column += kPanelWidth) {
      const int64_t width = std::min(kPanelWidth, end - column), beyond = end - column - width;
      const Region block = {k, column, steps, width};
      const Matrix right = tile.height <= kFewRows ? RightInPlace(p, block) : Matrix{};
      PanelProduct panel = {left, right.data, right.row_stride, width};
      if (!right.data) panel.b = PackRight(p, block, pairs_), panel.b_pitch = p.windows ? kUnfoldedPitch : kPanelWidth;
      if (beyond) {
        panel.ahead = LinesOf(p, {k, column + width, steps, std::min(kPanelWidth, beyond)});
      } else if (rest) {
        const int64_t first_width = std::min(kPanelWidth, tile.width);
        panel.ahead = LinesOf(p, {k + steps, tile.column, std::min(panel_depth_, rest), first_width});
      } else if (next.width) {
        const int64_t first_steps = std::min(panel_depth_, next_product.depth());
        const int64_t first_width = std::min(kPanelWidth, next.width);
        panel.ahead = LinesOf(next_product, {next_product.first_step, next.column, first_steps, first_width});
      }
      panel.adds = done > 0, panel.by_column = by_column;
      if (bias && !rest) panel.bias = bias + by_column * (column - tile.column);
      if (scale && !rest) panel.scale = scale + by_column * (column - tile.column);

      const Matrix out = p.out.Whole(tile.row, column, tile.height, width);
      const Matrix addend = p.addend.first.rows ? p.addend.Whole(tile.row, column, tile.height, width) : out;
      if (is_final && out.data && RunsAlongRows(out) && addend.data && RunsAlongRows(addend)) {
        panel.c = reinterpret_cast<float*>(out.data), panel.c_pitch = out.row_stride;
        if (p.addend.first.rows && !rest) panel.addend = reinterpret_cast<const float*>(addend.data);
        panel.addend_pitch = addend.row_stride, panel.rectifies = p.epilogue && !rest;
        MultiplyPanel(panel);
        continue;
      }
      // With one slab, a panel's sums are finished before the next begins.
      const bool keeps = depth > panel_depth_;
      float* room = sum_scratch.Reserve<float>(tile.height * RoundUp(keeps ? tile.width : 1, kPanelWidth));
      const ValueBlock<float> sums(room + (keeps ? (column - tile.column) * tile.height : 0), tile.height, width);
      panel.c = sums.data, panel.c_pitch = sums.pitch;
      MultiplyPanel(panel);
      if (!rest) p.Finish(sums, tile.row, column, has_bias);
    }
  }
}

}  // namespace npukit::host

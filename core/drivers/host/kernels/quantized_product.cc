#include "core/drivers/host/kernels/quantized_product.h"

#include "core/drivers/host/kernels/block.h"
#include "core/drivers/host/kernels/onednn.h"

namespace npukit::host {
namespace {

// The longest run that no group's end interrupts.
int64_t RunFor(int64_t depth, int64_t group_size) {
  int64_t run = kMostTermsInRun;
  while (group_size < depth && group_size % run != 0) {
    run -= kTermBlock;
  }
  return run;
}

// The inner loop needs dense rows.
Matrix DenseCodes(const Matrix& codes) {
  if (codes.column_stride == 1 || codes.columns == 1) {
    return codes;
  }
  thread_local Scratch scratch;
  const Matrix dense = {
      scratch.Reserve(codes.rows * codes.columns), codes.dtype, codes.rows, codes.columns, codes.columns, 1};
  CopyMatrix(dense, codes);
  return dense;
}

LaterTerms TermsAfter(const Matrix& terms, const Region& block) {
  const int64_t size = vm::SizeOf(terms.dtype);
  const int64_t column_bytes = terms.column_stride * size;
  return {uintptr_t(terms.data) + (block.column + block.width) * column_bytes, terms.row_stride * size, column_bytes};
}

}  // namespace

QuantizedProduct::QuantizedProduct(const CodeFormat& format, int64_t rows, int64_t columns, int64_t depth,
                                   int64_t group_size)
    : format_(format),
      rows_(rows),
      columns_(columns),
      terms_(RoundUp(depth, kTermBlock)),
      run_(RunFor(depth, group_size)),
      runs_in_group_(CeilDiv(std::min(group_size, terms_), run_)),
      // An odd number of cache lines keeps the rows out of each other's sets.
      a_pitch_((terms_ / format.terms_in_word() / int64_t{kLanes} | 1) * int64_t{kLanes}),
      has_vnni_(HasAvx512() && onednn::Allows(dnnl::cpu_isa::avx512_core_vnni)) {
  format_.is_split = format.in_pairs && format.bits == 4 && rows == 1;
  constexpr int64_t kTallest = 22 * kStripRows;
  constexpr int64_t kWidest = 256;
  constexpr int64_t kWantedBlocks = 8;
  height_ = EvenPart(rows, kTallest, kStripRows);
  // Few rows take wide blocks, since a block's scales cost the same whatever its height.
  const int64_t widest = rows > kThinRows ? kPanelWidth : kWidest;
  width_ = std::clamp(RoundUp(columns / kWantedBlocks, kProductColumns), kProductColumns, widest);
}

uint64_t QuantizedProduct::workspace_size() const {
  return rows_ * (a_pitch_ + CeilDiv(terms_, run_) + 1) * sizeof(uint32_t);
}

bool QuantizedProduct::Run(Pool& pool, const QuantizedOperands& operands, std::byte* workspace) const {
  auto* words = reinterpret_cast<uint32_t*>(workspace);
  auto* sums = reinterpret_cast<float*>(words + rows_ * a_pitch_);
  const Arranged a = {words, sums, sums + rows_ * CeilDiv(terms_, run_)};
  constexpr int64_t kTermsInChunk = 1 << 14;
  const int64_t each = CeilDiv(kTermsInChunk, terms_);
  pool.Run(CeilDiv(rows_, each), [&](int64_t chunk) {
    for (int64_t row = chunk * each; row < std::min((chunk + 1) * each, rows_); ++row) {
      Arrange(operands, a, row);
    }
  });
  if (std::ranges::count(std::span(a.factors, rows_), 0) > 0) {
    return false;
  }
  const int64_t across = CeilDiv(columns_, width_);
  pool.Run(CeilDiv(rows_, height_) * across, [&](int64_t block) {
    const int64_t row = block / across * height_;
    const int64_t column = block % across * width_;
    RunBlock(operands, a, {row, column, std::min(height_, rows_ - row), std::min(width_, columns_ - column)});
  });
  return true;
}

void QuantizedProduct::Arrange(const QuantizedOperands& operands, const Arranged& a, int64_t row) const {
  thread_local Scratch scratch;
  ValueBlock<float> values(scratch, 1, operands.a.columns);
  values.Read(operands.a.Submatrix(row, 0, 1, values.columns));
  std::fill(values.data + values.columns, values.data + terms_, 0);
  const bool is_scaled = format_.in_pairs && operands.scales.data;
  const float factor = is_scaled ? FactorTo16Bits(values.data, terms_) : 1;
  a.factors[row] = factor;
  float* sums = a.sums + row * CeilDiv(terms_, run_);
  ArrangeActivations(format_, values.data, terms_, factor, run_, a.words + row * a_pitch_, sums);
}

void QuantizedProduct::ReadScales(const QuantizedOperands& operands, const Region& block, CodeProduct& product) const {
  thread_local Scratch scratch[3];
  const auto read = [&](const Matrix& source, Scratch& room) {
    ValueBlock<float> values(room, source.rows, block.width);
    values.Read(source.Submatrix(0, block.column, source.rows, block.width));
    return values;
  };
  const ValueBlock<float> scales = read(operands.scales, scratch[0]);
  product.scales = scales.data;
  const Matrix& other = operands.zero_points.data ? operands.zero_points : operands.offsets;
  product.later[0] = TermsAfter(operands.scales, block);
  product.later[1] = TermsAfter(other.data ? other : operands.scales, block);
  if (!operands.zero_points.data && format_.excess() == 0) {
    product.offsets = operands.offsets.data ? read(operands.offsets, scratch[1]).data : nullptr;
    return;
  }
  ValueBlock<float> offsets(scratch[1], scales.rows, block.width);
  const Constant<float> less_excess(-format_.excess());
  if (operands.zero_points.data) {
    offsets.Set(NPUKIT_OP_SUB, less_excess, read(operands.zero_points, scratch[1]));
  }
  const Tile shift = operands.zero_points.data ? Tile(offsets) : Tile(less_excess);
  if (operands.offsets.data) {
    offsets.Set(NPUKIT_OP_FMA, shift, scales, read(operands.offsets, scratch[2]));
  } else {
    offsets.Set(NPUKIT_OP_MUL, shift, scales);
  }
  product.offsets = offsets.data;
}

void QuantizedProduct::RunBlock(const QuantizedOperands& operands, const Arranged& a, const Region& block) const {
  thread_local Scratch scratch[2];
  ValueBlock<float> sums(scratch[0], block.height, block.width);
  sums.Clear();
  CodeProduct product = {
      .format = format_,
      .a = a.words + block.row * a_pitch_,
      .a_pitch = a_pitch_,
      .rows = block.height,
      .a_sums = a.sums + block.row * CeilDiv(terms_, run_),
      .codes = DenseCodes(operands.codes.Submatrix(block.column, 0, block.width, operands.codes.columns)),
      .terms = terms_,
      .run = run_,
      .runs_in_group = runs_in_group_,
      .c = sums.data,
      .pitch = sums.pitch,
      .has_vnni = has_vnni_};
  product.format.table = operands.table;
  if (operands.scales.data) {
    ReadScales(operands, block, product);
  }
  MultiplyCodes(product);

  if (operands.scales.data && format_.in_pairs) {
    for (int64_t i = 0; i < block.height; ++i) {
      sums.UpdateRow(i, NPUKIT_OP_MUL, Constant<float>(1 / a.factors[block.row + i]));
    }
  }
  if (operands.bias.data) {
    ValueBlock<float> bias(scratch[1], 1, block.width);
    bias.Read(operands.bias.Submatrix(0, block.column, 1, block.width));
    for (int64_t i = 0; i < block.height; ++i) {
      sums.UpdateRow(i, NPUKIT_OP_ADD, bias);
    }
  }
  sums.Write(operands.out.Submatrix(block.row, block.column, block.height, block.width));
}

}  // namespace npukit::host

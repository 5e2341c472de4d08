// A device without the named kernel unpacks the codes inside one program for a few rows. For more, it dequantises a
// block of the weight at a time.
#include "core/aten/ops/quantized_weight.h"

#include "core/aten/launch/named_kernel.h"
#include "core/aten/ops/common.h"

namespace npukit::aten {
namespace {

constexpr int64_t kMostFusedRows = 8;
constexpr int64_t kRowsInFusedLaunch = 4;
constexpr int64_t kWeightsInBlock = 1 << 20;

// The one or two weights in a byte of codes, which lies in that row and group.
c10::SmallVector<Value, 2> WeightsOfByte(Kernel& k, const QuantizedWeight& weight, const Affine& row,
                                         const Affine& group, const Affine& byte) {
  const auto of_group = [&](const Tensor& terms) {
    return terms.defined() ? cast(k.Load(k.At(terms, {row, group})), NPUKIT_FLOAT32) : Value{};
  };
  const Value scale = of_group(weight.scales);
  const Value zero_point = of_group(weight.zero_points);
  const Value offset = of_group(weight.offsets);
  const Value packed = k.Load(k.At(weight.codes, {row, byte}));
  c10::SmallVector<Value, 2> values = {packed};
  if (weight.bits == 4) {
    values = {packed & 15, packed >> 4};
    if (weight.high_first) {
      std::swap(values[0], values[1]);
    }
  }
  const int sign = 1 << (weight.bits - 1);
  for (Value& value : values) {
    value = cast(weight.table.defined() ? k.Load(k.At(weight.table, {value})) : (value ^ sign) - sign, NPUKIT_FLOAT32);
    value = (zero_point ? value - zero_point : value) * scale;
    value = offset ? value + offset : value;
  }
  return values;
}

// The groups are whole.
void LinearInOneProgram(const QuantizedWeight& weight, const Tensor& out, const Tensor& a, const Tensor& bias,
                        int64_t first) {
  const int64_t in_byte = 8 / weight.bits;
  const int64_t group_bytes = weight.group_size / in_byte;
  Kernel k(out, {out.size(1), weight.depth / weight.group_size, group_bytes}, DimRange(1, 3));
  const auto [column, group, place] = k.axes<3>();
  const Affine byte = group * group_bytes + place;
  const auto values = WeightsOfByte(k, weight, column, group, byte);
  const Value addend = bias.defined() ? k.Load(k.At(bias, {column})) : Value{};
  for (int64_t row = first; row < std::min(first + kRowsInFusedLaunch, a.size(0)); ++row) {
    Value term = k.Load(k.At(a, {row, byte * in_byte})) * values[0];
    if (in_byte == 2) {
      term = fma(k.Load(k.At(a, {row, byte * 2 + 1})), values[1], term);
    }
    const Value sum = k.Sum(term);
    k.Store(k.At(out, {row, column}), addend ? sum + addend : sum);
  }
  k.Launch();
}

void LinearInBlocks(const QuantizedWeight& weight, const Tensor& out, const Tensor& a, const Tensor& bias) {
  // A block may be as large as the activations are, so that a large product stays in large pieces.
  const int64_t step = std::max({kWeightsInBlock / weight.depth, a.size(0), int64_t{1}});
  const Tensor room = NewTensor({std::min(step, out.size(1)), weight.depth}, a.options());
  const Tensor addend = bias.defined() ? Converted(bias, a.scalar_type()) : bias;
  for (int64_t first = 0; first < out.size(1); first += step) {
    const int64_t count = std::min(step, out.size(1) - first);
    const Tensor block = room.narrow(0, 0, count);
    weight.Dequantize(block, first);
    Gemm(out.narrow(1, first, count), a, block.t(), addend.defined() ? addend.narrow(0, first, count) : addend);
  }
}

}  // namespace

void QuantizedWeight::Dequantize(const Tensor& out, int64_t first) const {
  const int64_t in_byte = 8 / bits;
  // `fields` of each of `bytes` bytes, from term `start` of each of `groups` groups on.
  const auto write = [&](int64_t start, int64_t groups, int64_t bytes, int64_t fields) {
    Kernel k(out, {out.size(0), groups, bytes});
    const auto [row, group, place] = k.axes<3>();
    const Affine byte = group * (group_size / in_byte) + place + start / in_byte;
    const auto values = WeightsOfByte(k, *this, row + first, group + start / group_size, byte);
    for (int64_t field = 0; field < fields; ++field) {
      k.Store(k.At(out, {row, byte * in_byte + field}), values[field]);
    }
    k.Launch();
  };
  const int64_t in_whole_bytes = depth / in_byte * in_byte;
  const int64_t in_whole_groups = in_whole_bytes / group_size * group_size;
  write(0, in_whole_groups / group_size, group_size / in_byte, in_byte);
  write(in_whole_groups, 1, (in_whole_bytes - in_whole_groups) / in_byte, in_byte);
  write(in_whole_bytes, 1, depth - in_whole_bytes, 1);
}

void QuantizedWeight::Linear(const Tensor& out, const Tensor& a, const Tensor& bias) const {
  // The rounding is usually below that of a result in halves.
  const bool may_round = a.scalar_type() != at::kFloat && !compatible_kernels;
  const bool has_kernel = TryNamedKernel<kernels::QuantizedMatmul>(
      {.out = out,
       .a = a,
       .codes = codes,
       .scales = scales,
       .zero_points = zero_points,
       .offsets = offsets,
       .table = table,
       .bias = bias},
      {.bits = bits, .group_size = group_size, .high_first = high_first, .may_round = may_round});
  if (has_kernel) {
    return;
  }
  const bool has_whole_groups = depth % group_size == 0 && group_size * bits % 8 == 0;
  if (a.size(0) > kMostFusedRows || !has_whole_groups) {
    LinearInBlocks(*this, out, a, bias);
    return;
  }
  for (int64_t first = 0; first < a.size(0); first += kRowsInFusedLaunch) {
    LinearInOneProgram(*this, out, a, bias, first);
  }
}

}  // namespace npukit::aten

// Layer norm, with the statistics from two passes or, in the compatible variant, from Welford's updates.
#include <cmath>

#include "core/drivers/host/kernels/block.h"
#include "core/drivers/host/kernels/plan.h"

namespace npukit::host {
namespace {

// The compatible variant has the same operands.
using enum kernels::LayerNorm::OperandIndex;

class LayerNorm final : public Plan {
 public:
  LayerNorm(const Signature& signature, const kernels::LayerNorm::Attributes& attributes, bool welford)
      : Plan(signature),
        epsilon_(attributes.epsilon),
        welford_(welford),
        rows_(SizesOf(kInput, 2)[0]),
        columns_(operands[kInput].sizes[1]) {
    ExpectSizes(kOut, {rows_, columns_});
    for (const int i : {kMean, kInverseDeviation}) ExpectSizes(i, {rows_});
    for (const int i : {kWeight, kBias}) ExpectSizes(i, {columns_});
    for (const Operand& operand : operands) {
      DeclineUnless(!operand.present || (vm::IsFloat(operand.dtype) &&
                                         vm::ValueType(operand.dtype) == vm::ValueType(operands[kInput].dtype)),
                    "the operands must be floats that are computed alike");
    }
    cost = 6.0 * rows_ * columns_;
  }

  void Run(Pool& pool, const npukit_kernel_launch& launch) const override {
    const int64_t each = std::max(CeilDiv(16384, columns_), std::min<int64_t>(rows_ / 64, 1024));
    pool.Run(CeilDiv(rows_, each), [&](int64_t chunk) {
      const int64_t begin = chunk * each, end = std::min(begin + each, rows_);
      operands[kInput].dtype == NPUKIT_FLOAT64 ? RunRows<double>(launch.buffers, begin, end)
                                               : RunRows<float>(launch.buffers, begin, end);
    });
  }

 private:
  template <class T>
  void RunRows(const npukit_buffer* buffers, int64_t begin, int64_t end) const {
    thread_local Scratch scratch[4];
    const auto slice = [&](int i) { return MatrixOf(operands[i], buffers[i], {}); };
    const auto parameter = [&](int i, Tile otherwise) -> Tile {
      if (!operands[i].present) return otherwise;
      ValueBlock<T> values(scratch[i - kInput], 1, columns_);
      values.Read(slice(i));
      return values;
    };
    const Constant<T> one(1), zero(0);
    const Tile weight = parameter(kWeight, one), bias = parameter(kBias, zero);
    ValueBlock<T> staged(scratch[0], 1, columns_), statistics(scratch[3], 2, end - begin);
    const Matrix input = slice(kInput), output = slice(kOut);
    for (int64_t row = begin; row < end; ++row) {
      const Matrix source = input.Submatrix(row, 0, 1, columns_), target = output.Submatrix(row, 0, 1, columns_);
      const bool in_place = IsPlain(source.dtype) && source.is_dense() && IsPlain(target.dtype) && target.is_dense();
      if (!in_place) staged.Read(source);
      const void* values = in_place ? static_cast<void*>(source.data) : staged.data;
      const auto [mean, variance] = FindMoments(kTypeOf<T>, values, columns_, welford_);
      const T results[] = {T(mean), T(1 / std::sqrt(variance + epsilon_))};
      Normalise(kTypeOf<T>, in_place ? static_cast<void*>(target.data) : staged.data, values, columns_, results[0],
                results[1], weight, bias);
      if (!in_place) staged.Write(target);
      for (const int i : {0, 1}) statistics.row(i)[row - begin] = results[i];
    }
    for (const int i : {0, 1})
      WriteMatrix(slice(kMean + i).Submatrix(0, begin, 1, end - begin), statistics.row(i), statistics.pitch);
  }

  const double epsilon_;
  const bool welford_;
  const int64_t rows_, columns_;
};

}  // namespace

std::unique_ptr<Plan> MakePlan(const kit::Parsed<kernels::LayerNorm>& request, Pool&) {
  return std::make_unique<LayerNorm>(request, request.attributes, /*welford=*/false);
}

std::unique_ptr<Plan> MakePlan(const kit::Parsed<kernels::LayerNormCompatible>& request, Pool&) {
  return std::make_unique<LayerNorm>(request, request.attributes, /*welford=*/true);
}

}  // namespace npukit::host

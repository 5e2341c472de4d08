// Stable sort and top-k of rows.
#include <algorithm>
#include <bit>
#include <cmath>

#include "core/drivers/host/kernels/plan.h"

namespace npukit::host {
namespace {

using enum kernels::Sort::OperandIndex;

// An integer that is ordered as the value is, with NaN last and both zeros alike.
template <class T>
int64_t Rank(T value) {
  if constexpr (std::is_integral_v<T>) {
    return value;
  } else {
    const int64_t magnitude = std::isnan(value) ? INT64_MAX : std::bit_cast<int64_t>(std::abs(double(value)));
    return value < 0 ? -magnitude : magnitude;
  }
}

class Sort final : public Plan {
 public:
  explicit Sort(const kit::Parsed<kernels::Sort>& request)
      : Plan(request),
        descending_(request.attributes.descending),
        rows_(SizesOf(kInput, 2)[0]),
        length_(SizesOf(kInput, 2)[1]),
        kept_(SizesOf(kValues, 2)[1]) {
    ExpectSizes(kValues, {rows_, std::min(kept_, length_)});
    ExpectSizes(kIndices, {rows_, kept_});
    DeclineUnless(operands[kValues].dtype == operands[kInput].dtype && operands[kIndices].dtype == NPUKIT_INT64,
                  "the outputs have other dtypes");
    cost = 20.0 * rows_ * length_ * std::bit_width(uint64_t(kept_));
  }

  void Run(Pool& pool, const npukit_kernel_launch& launch) const override {
    const int64_t each = CeilDiv(4096, length_);
    pool.Run(CeilDiv(rows_, each), [&](int64_t chunk) {
      const int64_t begin = chunk * each, end = std::min(begin + each, rows_);
      switch (vm::ValueType(operands[kInput].dtype)) {
        case NPUKIT_FLOAT32: return SortRows<float>(launch.buffers, begin, end);
        case NPUKIT_FLOAT64: return SortRows<double>(launch.buffers, begin, end);
        case NPUKIT_INT64: return SortRows<int64_t>(launch.buffers, begin, end);
        default: return SortRows<int32_t>(launch.buffers, begin, end);
      }
    });
  }

 private:
  template <class T>
  void SortRows(const npukit_buffer* buffers, int64_t begin, int64_t end) const {
    std::vector<T> input(length_), values(kept_);
    std::vector<int64_t> indices(kept_);
    std::vector<std::pair<int64_t, int64_t>> order(length_);  // The index breaks ties.
    for (int64_t row = begin; row < end; ++row) {
      ReadMatrix(MatrixOf(operands[kInput], buffers[kInput], {row}), input.data(), length_);
      for (int64_t i = 0; i < length_; ++i) order[i] = {descending_ ? ~Rank(input[i]) : Rank(input[i]), i};
      const auto last = order.begin() + kept_;
      if (kept_ * 16 < length_) {
        std::partial_sort(order.begin(), last, order.end());
      } else {
        std::nth_element(order.begin(), last, order.end());
        std::sort(order.begin(), last);
      }
      for (int64_t i = 0; i < kept_; ++i) values[i] = input[indices[i] = order[i].second];
      WriteMatrix(MatrixOf(operands[kValues], buffers[kValues], {row}), values.data(), kept_);
      WriteMatrix(MatrixOf(operands[kIndices], buffers[kIndices], {row}), indices.data(), kept_);
    }
  }

  const bool descending_;
  const int64_t rows_;
  const int64_t length_;
  const int64_t kept_;
};

}  // namespace

std::unique_ptr<Plan> MakePlan(const kit::Parsed<kernels::Sort>& request, Pool&) {
  return std::make_unique<Sort>(request);
}

}  // namespace npukit::host

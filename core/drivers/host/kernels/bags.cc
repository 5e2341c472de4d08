// Sums of gathered rows. A thread takes whole bags, so that each sum is added up in its cache, in order.
#include "core/drivers/host/kernels/block.h"
#include "core/drivers/host/kernels/plan.h"

namespace npukit::host {
namespace {

using Bags = kernels::SumBags;

constexpr double kTermsInChunk = 1 << 15;

class SumBags final : public Plan {
 public:
  explicit SumBags(const kit::Parsed<Bags>& request)
      : Plan(request),
        bags_(SizesOf(Bags::kOut, 2)[0]),
        columns_(SizesOf(Bags::kTable, 2)[1]),
        entries_(SizesOf(Bags::kIndices, 1)[0]) {
    ExpectSizes(Bags::kOut, {bags_, columns_});
    ExpectSizes(Bags::kBounds, {bags_ + 1});
    ExpectSizes(Bags::kShares, {entries_});
    for (const int i : {Bags::kOut, Bags::kTable, Bags::kShares}) {
      DeclineUnless(!operands[i].present || vm::ValueType(operands[i].dtype) == NPUKIT_FLOAT32,
                    "the numbers must be float32 or halves");
    }
    for (const int i : {Bags::kIndices, Bags::kBounds}) {
      DeclineUnless(operands[i].dtype == NPUKIT_INT64 && IsDenseLine(i), "indices and bounds must be dense int64");
    }
    DeclineUnless(IsDenseLine(Bags::kTable), "the table's rows must be dense");
    cost = double(entries_ + bags_) * double(columns_);
  }

  void Run(Pool& pool, const npukit_kernel_launch& launch) const override {
    const auto each = int64_t(std::clamp(kTermsInChunk * double(bags_) / cost, 1.0, double(bags_)));
    pool.Run(CeilDiv(bags_, each),
             [&](int64_t chunk) { SumSome(launch, chunk * each, std::min((chunk + 1) * each, bags_)); });
  }

 private:
  bool IsDenseLine(int operand) const {
    return operands[operand].sizes.back() == 1 || operands[operand].strides.back() == 1;
  }

  void SumSome(const npukit_kernel_launch& launch, int64_t first, int64_t end) const {
    thread_local Scratch sum_scratch;
    thread_local Scratch share_scratch;
    const auto matrix = [&](int operand) { return MatrixOf(operands[operand], launch.buffers[operand], {}); };
    const auto* bounds = reinterpret_cast<const int64_t*>(AddressOf(launch.buffers[Bags::kBounds]));
    const auto* indices = reinterpret_cast<const int64_t*>(AddressOf(launch.buffers[Bags::kIndices]));
    const Matrix table = matrix(Bags::kTable);
    const Matrix out = matrix(Bags::kOut);
    ValueBlock<float> sum(sum_scratch, 1, columns_);
    for (int64_t bag = first; bag < end; ++bag) {
      const int64_t begin = std::clamp<int64_t>(bounds[bag], 0, entries_);
      const int64_t count = std::clamp(bounds[bag + 1], begin, entries_) - begin;
      SparseRow row = {.positions = {indices + begin, size_t(entries_ - begin)}, .count = count};
      if (operands[Bags::kShares].present && count > 0) {
        ValueBlock<float> shares(share_scratch, 1, count);
        shares.Read(matrix(Bags::kShares).Submatrix(0, begin, 1, count));
        row.factors = shares.data;
      }
      sum.Clear();
      AddSparseProduct(row, table, sum.data);
      sum.Write(out.Submatrix(bag, 0, 1, columns_));
    }
  }

  const int64_t bags_;
  const int64_t columns_;
  const int64_t entries_;
};

}  // namespace

std::unique_ptr<Plan> MakePlan(const kit::Parsed<kernels::SumBags>& request, Pool& /*pool*/) {
  return std::make_unique<SumBags>(request);
}

}  // namespace npukit::host

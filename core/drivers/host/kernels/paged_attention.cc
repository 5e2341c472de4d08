// Attention over pages of keys. A task is one query's heads that share a key head, so it reads each key once, in place.
#include <cmath>

#include "core/drivers/host/kernels/block.h"
#include "core/drivers/host/kernels/online_softmax.h"
#include "core/drivers/host/kernels/plan.h"

namespace npukit::host {
namespace {

using Paged = kernels::PagedAttention;

class PagedAttention final : public Plan {
 public:
  explicit PagedAttention(const kit::Parsed<Paged>& request)
      : Plan(request),
        scale_(request.attributes.scale),
        tokens_(SizesOf(Paged::kQuery, 3)[0]),
        page_count_(SizesOf(Paged::kValue, 4)[0]),
        page_size_(operands[Paged::kValue].sizes[1]),
        groups_(operands[Paged::kValue].sizes[2]),
        most_keys_(SizesOf(Paged::kPages, 2)[1] * page_size_) {
    const int64_t heads = operands[Paged::kQuery].sizes[1];
    const int64_t features = operands[Paged::kQuery].sizes[2];
    const int64_t channels = operands[Paged::kValue].sizes[3];
    ExpectSizes(Paged::kOut, {tokens_, heads, channels});
    ExpectSizes(Paged::kLogsumexp, {tokens_, heads});
    ExpectSizes(Paged::kKey, {page_count_, page_size_, groups_, features});
    ExpectSizes(Paged::kPages, {tokens_, most_keys_ / page_size_});
    ExpectSizes(Paged::kSpans, {tokens_, 2});
    for (const int i : {Paged::kOut, Paged::kLogsumexp, Paged::kQuery, Paged::kKey, Paged::kValue}) {
      DeclineUnless(vm::ValueType(operands[i].dtype) == NPUKIT_FLOAT32, "the numbers must be float32 or halves");
    }
    for (const int i : {Paged::kPages, Paged::kSpans}) {
      DeclineUnless(operands[i].dtype == NPUKIT_INT32, "pages and spans must be int32");
    }
    DeclineUnless(heads % groups_ == 0, "the key heads must divide the query heads");
    sharing_ = heads / groups_;
    cost = double(tokens_ * heads) * double(most_keys_) * double(features + channels);
  }

  void Run(Pool& pool, const npukit_kernel_launch& launch) const override {
    pool.Run(tokens_ * groups_, [&](int64_t task) { Attend(launch, task / groups_, task % groups_); });
  }

 private:
  static constexpr int64_t kMostAtOnce = 256;

  int64_t IntegerAt(const npukit_kernel_launch& launch, int operand, int64_t token, int64_t i) const {
    const Matrix row = MatrixOf(operands[operand], launch.buffers[operand], {token});
    return vm::ReadElement(NPUKIT_INT32, row.Submatrix(0, i, 1, 1).data).i;
  }

  // Of the keys or the values: a row for each place in the page.
  Matrix PageOf(const npukit_kernel_launch& launch, int operand, int64_t page, int64_t group) const {
    Matrix rows = MatrixOf(operands[operand], launch.buffers[operand], {page});
    rows.data += group * operands[operand].strides[2] * vm::SizeOf(rows.dtype);
    return rows;
  }

  void Attend(const npukit_kernel_launch& launch, int64_t token, int64_t group) const {
    thread_local Scratch scratch[4];
    const auto heads_of = [&](int operand) {
      const Matrix all = MatrixOf(operands[operand], launch.buffers[operand], {token});
      return all.Submatrix(group * sharing_, 0, sharing_, all.columns);
    };
    ValueBlock<float> queries(scratch[0], sharing_, operands[Paged::kQuery].sizes[2]);
    queries.Read(heads_of(Paged::kQuery));
    queries.Set(NPUKIT_OP_MUL, queries, Constant<float>(scale_));
    ValueBlock<float> out(scratch[1], sharing_, operands[Paged::kOut].sizes[2]);
    out.Clear();
    auto* greatest = scratch[2].Reserve<float>(2 * sharing_);
    float* total = greatest + sharing_;
    std::fill_n(greatest, sharing_, -INFINITY);
    std::fill_n(total, sharing_, 0);

    const int64_t end = std::min(IntegerAt(launch, Paged::kSpans, token, 1), most_keys_);
    for (int64_t key = std::max<int64_t>(IntegerAt(launch, Paged::kSpans, token, 0), 0); key < end;) {
      const int64_t page = IntegerAt(launch, Paged::kPages, token, key / page_size_);
      const int64_t place = key % page_size_;
      const int64_t count = std::min({end - key, page_size_ - place, kMostAtOnce});
      key += count;
      if (page < 0 || page >= page_count_) {
        continue;
      }
      const Matrix keys = PageOf(launch, Paged::kKey, page, group).Submatrix(place, 0, count, queries.columns);
      ValueBlock<float> scores(scratch[3], sharing_, count);
      scores.Clear();
      scores.AddProduct(queries.matrix(), keys.Transposed());
      for (int64_t i = 0; i < sharing_; i += kStrip) {
        const int64_t heads = std::min(kStrip, sharing_ - i);
        ValueBlock<float> sums = out.Rows(i, heads);
        Weigh(scores.Rows(i, heads), &sums, greatest + i, total + i);
      }
      out.AddProduct(scores.matrix(),
                     PageOf(launch, Paged::kValue, page, group).Submatrix(place, 0, count, out.columns));
    }

    const Matrix log_sums = MatrixOf(operands[Paged::kLogsumexp], launch.buffers[Paged::kLogsumexp], {token});
    Normalize(out, greatest, total);
    WriteMatrix(log_sums.Submatrix(0, group * sharing_, 1, sharing_), total, sharing_);
    out.Write(heads_of(Paged::kOut));
  }

  const double scale_;
  const int64_t tokens_;
  const int64_t page_count_;
  const int64_t page_size_;
  const int64_t groups_;
  const int64_t most_keys_;
  int64_t sharing_ = 0;  // The query heads of one key head.
};

}  // namespace

std::unique_ptr<Plan> MakePlan(const kit::Parsed<kernels::PagedAttention>& request, Pool& /*pool*/) {
  return std::make_unique<PagedAttention>(request);
}

}  // namespace npukit::host

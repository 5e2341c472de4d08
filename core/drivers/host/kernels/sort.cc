// Stable sort and top-k of rows. Each element becomes one word: the bits of its rank above those of its index. The
// words all differ, so any sort of them is stable, and Highway's VQSort does it by vector.
#include <hwy/contrib/sort/vqsort.h>

#include <algorithm>
#include <bit>
#include <cmath>

#include "core/drivers/host/kernels/block.h"
#include "core/drivers/host/kernels/plan.h"

namespace npukit::host {
namespace {

using enum kernels::Sort::OperandIndex;
using Words = std::span<uint64_t>;

constexpr int64_t kElementsInChunk = 4096;
// From this length on, the threads share each row if there are too few rows for them.
constexpr int64_t kShortestSharedRow = 1 << 15;

// An integer that is ordered as the value is, with NaN last and both zeros alike.
template <class T>
uint64_t Rank(T value) {
  using Bits = std::conditional_t<sizeof(T) == 8, uint64_t, uint32_t>;
  constexpr Bits kSign = Bits{1} << (8 * sizeof(T) - 1);
  const auto bits = std::bit_cast<Bits>(value);
  if constexpr (std::is_integral_v<T>) {
    return bits ^ kSign;
  } else {
    const Bits sign = Bits{0} - (bits >> (8 * sizeof(T) - 1)), magnitude = bits & ~kSign;
    return std::isnan(value) ? ~Bits{0} : Bits(kSign + ((magnitude ^ sign) - sign));
  }
}

// Calls `visit(begin, end)` on pieces of `count`, in the pool if there is one.
template <class Visit>
void ForEachPiece(Pool* pool, int64_t count, const Visit& visit) {
  if (!pool) return visit(0, count);
  const int64_t size = 4 * kElementsInChunk;
  pool->Run(CeilDiv(count, size), [&](int64_t i) { visit(i * size, std::min((i + 1) * size, count)); });
}

void SortWords(Pool* pool, Words words) {
  if (!pool || std::ssize(words) < kShortestSharedRow) {
    return hwy::VQSort(words.data(), words.size(), hwy::SortAscending());
  }
  std::vector<Words> parts = {words};
  while (std::ssize(parts) < pool->threads() && std::ssize(parts[0]) >= kShortestSharedRow / 2) {
    std::vector<Words> halves(2 * parts.size());
    pool->Run(parts.size(), [&](int64_t i) {
      const size_t middle = parts[i].size() / 2;
      hwy::VQSelect(parts[i].data(), parts[i].size(), middle, hwy::SortAscending());
      halves[2 * i] = parts[i].first(middle);
      halves[2 * i + 1] = parts[i].subspan(middle);
    });
    parts = std::move(halves);
  }
  pool->Run(parts.size(), [&](int64_t i) { SortWords(nullptr, parts[i]); });
}

template <class T>
class RowSorter {
 public:
  RowSorter(Pool* pool, const T* values, int64_t length, bool descending)
      : pool_(pool),
        values_(values),
        flip_(descending ? ~uint64_t{0} >> (64 - 8 * sizeof(T)) : 0),
        index_bits_(std::bit_width(uint64_t(length - 1))) {}

  int64_t IndexOf(uint64_t word) const { return word & ((uint64_t{1} << index_bits_) - 1); }

  // Puts the first `kept` in order. `index_at(i)` says which element word i stands for.
  template <class IndexAt>
  void Order(Words words, size_t kept, const IndexAt& index_at) const {
    // Ranks that leave the index no room lose their last bits. Those that then tie are ordered again.
    uint64_t least = 0;
    int lost_bits = 0;
    if (8 * sizeof(T) + index_bits_ > 64) {
      uint64_t greatest = 0;
      least = ~uint64_t{0};
      for (size_t i = 0; i < words.size(); ++i) {
        const uint64_t rank = RankAt(index_at(i));
        least = std::min(least, rank);
        greatest = std::max(greatest, rank);
      }
      lost_bits = std::max(int(std::bit_width(greatest - least)) + index_bits_ - 64, 0);
    }
    ForEachPiece(pool_, words.size(), [&, row = *this](int64_t begin, int64_t end) {
      const int down = lost_bits, up = row.index_bits_;
      const uint64_t base = least;
      for (int64_t i = begin; i < end; ++i) words[i] = (row.RankAt(index_at(i)) - base) >> down << up | index_at(i);
    });
    if (2 * kept <= words.size() + 2 && kept < words.size() && words.size() > kLanes) {
      hwy::VQSelect(words.data(), words.size(), kept, hwy::SortAscending());
      const auto ties = [&, next = words[kept]](uint64_t word) { return Tie(word, next); };
      words = words.first(lost_bits ? std::partition(words.begin() + kept, words.end(), ties) - words.begin() : kept);
    }
    SortWords(pool_, words);
    if (lost_bits) OrderTies(words, kept);
  }

 private:
  uint64_t RankAt(int64_t index) const { return Rank(values_[index]) ^ flip_; }
  bool Tie(uint64_t a, uint64_t b) const { return a >> index_bits_ == b >> index_bits_; }

  void OrderTies(Words words, size_t kept) const {
    RowSorter alone = *this;
    alone.pool_ = nullptr;
    for (size_t begin = 0, end; begin < kept; begin = end) {
      for (end = begin + 1; end < words.size() && Tie(words[begin], words[end]);) ++end;
      if (end - begin > 1) alone.OrderRun(words.subspan(begin, end - begin));
    }
  }

  void OrderRun(Words run) const {
    Order(run, run.size(), [run, this](size_t i) { return IndexOf(run[i]); });
  }

  Pool* pool_;
  const T* values_;
  uint64_t flip_;
  int index_bits_;
};

// The first `kept` of a long row lie in the `kept` blocks whose own first elements come first, or in the ragged end.
// Returns false, having done nothing, where that would save little, or where a NaN hides a block's least element.
template <class T>
bool TrySelectByBlocks(const T* values, Words words, int64_t kept, bool descending) {
  constexpr int64_t kBlock = 32;
  const int64_t length = std::ssize(words), blocks = length / kBlock;
  if (blocks < 4 * kept) return false;
  using Extreme = std::conditional_t<std::is_same_v<T, float>, double, T>;
  constexpr DType kType = !std::is_integral_v<T> ? kTypeOf<T> : sizeof(T) == 8 ? NPUKIT_INT64 : NPUKIT_INT32;
  const npukit_combine combine = descending ? NPUKIT_GREATEST : NPUKIT_LEAST;
  const vm::Scalar identity = vm::Identity(combine, TotalType(kType));
  std::vector<Extreme> extremes(blocks, std::is_integral_v<T> ? Extreme(identity.i) : Extreme(identity.f64));
  FindFolds(combine, kType).rows(extremes.data(), values, blocks, kBlock, kBlock);
  if (!descending && std::ranges::any_of(extremes, [](Extreme x) { return x != x; })) return false;

  const RowSorter<Extreme> of_blocks(nullptr, extremes.data(), blocks, descending);
  of_blocks.Order(words.first(blocks), kept, [](size_t i) { return i; });
  std::vector<int64_t> starts;
  for (const uint64_t word : words.first(kept)) starts.push_back(of_blocks.IndexOf(word) * kBlock);
  starts.push_back(blocks * kBlock);
  RowSorter<T>(nullptr, values, length, descending)
      .Order(words.first(kept * kBlock + length % kBlock), kept,
             [&](size_t i) { return starts[i / kBlock] + i % kBlock; });
  return true;
}

class Sort final : public Plan {
 public:
  Sort(const kit::Parsed<kernels::Sort>& request, int threads)
      : Plan(request),
        descending_(request.attributes.descending),
        rows_(SizesOf(kInput, 2)[0]),
        length_(SizesOf(kInput, 2)[1]),
        kept_(SizesOf(kValues, 2)[1]),
        shares_rows_(length_ >= kShortestSharedRow && rows_ < 2 * threads) {
    ExpectSizes(kValues, {rows_, std::min(kept_, length_)});
    ExpectSizes(kIndices, {rows_, kept_});
    DeclineUnless(operands[kValues].dtype == operands[kInput].dtype && operands[kIndices].dtype == NPUKIT_INT64,
                  "the outputs have other dtypes");
    cost = 8.0 * rows_ * length_ * std::bit_width(uint64_t(kept_));
    if (shares_rows_) workspace_size = RoomFor(1);
  }

  void Run(Pool& pool, const npukit_kernel_launch& launch) const override {
    if (shares_rows_) {
      for (int64_t row = 0; row < rows_; ++row) SortRows(&pool, launch, AddressOf(launch.workspace), row, 1);
      return;
    }
    const int64_t each = CeilDiv(kElementsInChunk, length_);
    pool.Run(CeilDiv(rows_, each), [&](int64_t chunk) {
      const auto room = std::make_unique_for_overwrite<std::byte[]>(RoomFor(each));
      SortRows(nullptr, launch, room.get(), chunk * each, std::min(each, rows_ - chunk * each));
    });
  }

 private:
  // The words, the input's values and the sorted ones.
  size_t RoomFor(int64_t rows) const {
    return rows * (8 * length_ + (length_ + kept_) * ValueSize(operands[kInput].dtype));
  }

  void SortRows(Pool* pool, const npukit_kernel_launch& launch, std::byte* room, int64_t first, int64_t count) const {
    switch (vm::ValueType(operands[kInput].dtype)) {
      case NPUKIT_FLOAT32: return SortRowsOf<float>(pool, launch, room, first, count);
      case NPUKIT_FLOAT64: return SortRowsOf<double>(pool, launch, room, first, count);
      case NPUKIT_INT64: return SortRowsOf<int64_t>(pool, launch, room, first, count);
      default: return SortRowsOf<int32_t>(pool, launch, room, first, count);
    }
  }

  template <class T>
  void SortRowsOf(Pool* pool, const npukit_kernel_launch& launch, std::byte* room, int64_t first, int64_t count) const {
    const auto part = [&](int operand, int64_t begin, int64_t end) {
      return MatrixOf(operands[operand], launch.buffers[operand], {}).Submatrix(first, begin, count, end - begin);
    };
    auto* const words = reinterpret_cast<uint64_t*>(room);
    T* input = reinterpret_cast<T*>(words + count * length_);
    T* const values = input + count * length_;
    if (const Matrix given = part(kInput, 0, length_); IsPlain(given.dtype) && given.is_dense()) {
      input = reinterpret_cast<T*>(given.data);
    } else {
      ForEachPiece(pool, length_,
                   [&](int64_t begin, int64_t end) { ReadMatrix(part(kInput, begin, end), input + begin, length_); });
    }
    for (int64_t row = 0; row < count; ++row) {
      const T* const source = input + row * length_;
      const RowSorter<T> sorter(pool, source, length_, descending_);
      uint64_t* const order = words + row * length_;
      T* const sorted = values + row * kept_;
      const Words all(order, length_);
      if (!TrySelectByBlocks(source, all, kept_, descending_)) sorter.Order(all, kept_, [](size_t i) { return i; });
      ForEachPiece(pool, kept_, [=](int64_t begin, int64_t end) {
        for (int64_t i = begin; i < end; ++i) sorted[i] = source[order[i] = sorter.IndexOf(order[i])];
      });
    }
    ForEachPiece(pool, kept_, [&](int64_t begin, int64_t end) {
      WriteMatrix(part(kValues, begin, end), values + begin, kept_);
      WriteMatrix(part(kIndices, begin, end), words + begin, length_);
    });
  }

  const bool descending_;
  const int64_t rows_;
  const int64_t length_;
  const int64_t kept_;
  const bool shares_rows_;
};

}  // namespace

std::unique_ptr<Plan> MakePlan(const kit::Parsed<kernels::Sort>& request, Pool& pool) {
  return std::make_unique<Sort>(request, pool.threads());
}

}  // namespace npukit::host

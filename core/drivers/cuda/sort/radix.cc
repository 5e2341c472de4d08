#include "core/drivers/cuda/sort/radix.h"

#include <algorithm>

#include "core/drivers/cuda/sort/sources.h"

namespace npukit::cuda::sort {
namespace {

using enum kernels::Sort::OperandIndex;

// Several waves of blocks, so that the last, which is not full, matters little. More would only lengthen the scan.
constexpr int64_t kBlocksPerMultiprocessor = 16;
constexpr int64_t kSpansPerScanWarp = 8;

uint64_t Aligned(uint64_t size) { return CeilDiv(size, kAlignment) * kAlignment; }

}  // namespace

RadixSort::RadixSort(const Device& device, Problem problem)
    : problem_(std::move(problem)),
      reuses_outputs_(problem_.kept == problem_.length && problem_.operands[kIndices].strides[1] == 1) {
  const std::string source = RadixSource(problem_.element_size);
  count_ = Compile(device, source, "sort_count_digits");
  scan_ = Compile(device, source, "sort_scan_counts");
  scatter_ = Compile(device, source, "sort_scatter");

  const int64_t wanted_spans = CeilDiv(device.multiprocessors * kBlocksPerMultiprocessor, problem_.rows);
  span_length_ = CeilDiv(CeilDiv(problem_.length, kRadixTile), wanted_spans) * kRadixTile;
  spans_ = CeilDiv(problem_.length, span_length_);

  const int spares = std::min(problem_.element_size - 1, reuses_outputs_ ? 1 : 2);
  workspace_size = CountsSize() + spares * SpareSize();
}

uint64_t RadixSort::CountsSize() const { return problem_.rows * (spans_ + 1) * kDigits * sizeof(unsigned); }

uint64_t RadixSort::SpareSize() const {
  const uint64_t count = problem_.rows * problem_.length;
  return Aligned(count * problem_.element_size) + Aligned(count * sizeof(unsigned));
}

RadixSort::Pairs RadixSort::SpareAt(std::byte* address) const {
  std::byte* indices = address + Aligned(problem_.rows * problem_.length * problem_.element_size);
  return {.values = {address, problem_.length, 1}, .indices = {indices, problem_.length, 1}};
}

void RadixSort::Launch(Stream& stream, const npukit_kernel_launch& launch) const {
  problem_.CheckLaunch(launch, workspace_size);
  const Pairs outputs = {.values = problem_.RowsOf(kValues, stream.device, launch),
                         .indices = problem_.RowsOf(kIndices, stream.device, launch)};
  auto* workspace = static_cast<std::byte*>(PointerOf(stream.device, launch.workspace));
  const int passes = problem_.element_size;
  // The number of passes is 1 or even, so the last one never reads the outputs.
  const auto target_of = [&](int pass) -> Pairs {
    if (pass == passes - 1) {
      return outputs;
    }
    if (pass % 2 == 1 && reuses_outputs_) {
      // The narrow indices take the first half of each row.
      return {.values = outputs.values, .indices = {outputs.indices.first, 2 * outputs.indices.row_stride, 1}};
    }
    return SpareAt(workspace + CountsSize() + pass % 2 * SpareSize());
  };

  Pairs from = {.values = problem_.RowsOf(kInput, stream.device, launch), .indices = {}};
  for (int pass = 0; pass < passes; ++pass) {
    const Pairs to = target_of(pass);
    LaunchPass(stream, launch.id,
               {.order = problem_.order,
                .from_values = from.values,
                .from_indices = from.indices,
                .to_values = to.values,
                .to_indices = to.indices,
                .counts = reinterpret_cast<unsigned*>(workspace),
                .length = unsigned(problem_.length),
                .kept = unsigned(pass == passes - 1 ? problem_.kept : problem_.length),
                .spans = unsigned(spans_),
                .span_length = unsigned(span_length_),
                .shift = pass * kDigitBits});
    from = to;
  }
}

void RadixSort::LaunchPass(Stream& stream, uint64_t launch_id, const RadixArguments& arguments) const {
  Geometry over_spans;
  over_spans.grid[0] = problem_.rows * spans_;
  over_spans.block[0] = kRadixThreads;
  Geometry over_digits;
  over_digits.grid[0] = problem_.rows * (kDigits / kWarpSize);
  over_digits.block[0] = kWarpSize * std::min<int64_t>(CeilDiv(spans_, kSpansPerScanWarp), kMostScanWarps);

  stream.LaunchWith(launch_id, count_, over_spans, arguments);
  stream.LaunchWith(launch_id, scan_, over_digits, arguments);
  stream.LaunchWith(launch_id, scatter_, over_spans, arguments);
}

}  // namespace npukit::cuda::sort

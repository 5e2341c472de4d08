#include "core/drivers/cuda/sort/network.h"

#include <algorithm>
#include <bit>

#include "core/drivers/cuda/sort/sources.h"

namespace npukit::cuda::sort {
namespace {

using enum kernels::Sort::OperandIndex;

// A round that drops less than this takes longer than the radix sort.
constexpr int64_t kLeastReduction = 4;

// Short rows share a tile of a size in this range. The largest has enough threads to fill a multiprocessor.
constexpr int64_t kSmallestSharedTile = kWarpSize * kItemsPerThread;
constexpr int64_t kLargestSharedTile = kNetworkTileBytes / kWideItemSize;

int ItemSize(const Problem& problem) { return problem.element_size == 8 ? kWideItemSize : kNarrowItemSize; }

int64_t LargestTile(const Problem& problem) { return kNetworkTileBytes / ItemSize(problem); }

int CeilLog2(int64_t number) { return std::bit_width(uint64_t(number - 1)); }

}  // namespace

bool NetworkSort::Suits(const Problem& problem) {
  return problem.length <= LargestTile(problem) || problem.kept * kLeastReduction <= LargestTile(problem);
}

NetworkSort::NetworkSort(const Device& device, Problem problem)
    : problem_(std::move(problem)), kernel_(Compile(device, NetworkSource(problem_.element_size), "sort_tiles")) {
  rounds_.push_back(PlanRound(device, problem_.length));
  while (rounds_.back().arguments.parts > 1) {
    const int64_t survivors = rounds_.back().arguments.parts * problem_.kept;
    workspace_size += problem_.rows * survivors * ItemSize(problem_);
    rounds_.push_back(PlanRound(device, survivors));
  }
}

NetworkSort::Round NetworkSort::PlanRound(const Device& device, int64_t length) const {
  const int part_bits = CeilLog2(std::min(length, LargestTile(problem_)));
  const int64_t part_length = int64_t{1} << part_bits;
  const int64_t parts = CeilDiv(length, part_length);
  const int64_t share = int64_t{1} << CeilLog2(CeilDiv(problem_.rows * part_length, device.multiprocessors));
  const int64_t tile = std::max(part_length, std::clamp(share, kSmallestSharedTile, kLargestSharedTile));

  Round round = {.arguments = {}, .geometry = {}, .survivors_offset = workspace_size};
  round.arguments.order = problem_.order;
  round.arguments.rows = problem_.rows;
  round.arguments.length = length;
  round.arguments.kept = problem_.kept;
  round.arguments.parts = parts;
  round.arguments.part_bits = part_bits;
  // The kernel never halves a run that is shorter than a thread's items.
  round.arguments.run_bits = std::min(part_bits, std::max(CeilLog2(problem_.kept), kStepsPerBarrier));
  round.geometry.grid[0] = CeilDiv(problem_.rows, tile / part_length) * parts;
  round.geometry.block[0] = tile / kItemsPerThread;
  return round;
}

void NetworkSort::Launch(Stream& stream, const npukit_kernel_launch& launch) const {
  problem_.CheckLaunch(launch, workspace_size);
  const Rows input = problem_.RowsOf(kInput, stream.device, launch);
  const Rows values = problem_.RowsOf(kValues, stream.device, launch);
  const Rows indices = problem_.RowsOf(kIndices, stream.device, launch);
  auto* workspace = static_cast<std::byte*>(PointerOf(stream.device, launch.workspace));
  void* candidates = nullptr;
  for (const Round& round : rounds_) {
    NetworkArguments arguments = round.arguments;
    arguments.input = input;
    arguments.values = values;
    arguments.indices = indices;
    arguments.candidates = candidates;
    arguments.survivors = arguments.parts > 1 ? workspace + round.survivors_offset : nullptr;
    stream.LaunchWith(launch.id, kernel_, round.geometry, arguments);
    candidates = arguments.survivors;
  }
}

}  // namespace npukit::cuda::sort

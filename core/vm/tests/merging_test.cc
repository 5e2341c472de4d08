#include "core/vm/merging.h"

#include <doctest/doctest.h>

#include <algorithm>
#include <memory>
#include <numeric>
#include <random>

#include "core/vm/trial.h"

namespace npukit::vm {
namespace {

using Random = std::mt19937_64;
using Points = std::vector<Numbers>;  // For each, the value of every map, without its offset.

constexpr int kMaps = 3;
constexpr int kSeeds = 2000;

// In row-major order, over the dimensions from `begin` to `end`.
template <class Stride>
Points Walk(const int64_t* sizes, int begin, int end, const Stride& stride) {
  Points points = {Numbers(kMaps)};
  for (int d = begin; d < end; ++d) {
    Points finer;
    for (Numbers point : points) {
      for (int64_t i = 0; i < sizes[d]; ++i) {
        finer.push_back(point);
        for (int map = 0; map < kMaps; ++map) {
          point[map] += stride(map, d);
        }
      }
    }
    points = std::move(finer);
  }
  return points;
}

// The rows, and the elements of a row.
using Walks = std::pair<Points, Points>;

Walks WalksOf(const npukit_launch& launch) {
  const auto stride = [&](int map, int d) { return MapOf(launch, map)[1 + d]; };
  return {Walk(launch.sizes, 0, launch.parallel_rank, stride),
          Walk(launch.sizes, launch.parallel_rank, launch.rank, stride)};
}

Walks WalksOf(const MergedSpace& space) {
  const auto stride = [&](int map, int d) { return space.strides[map][d]; };
  return {Walk(space.sizes, 0, space.parallel_rank, stride),
          Walk(space.sizes, space.parallel_rank, space.rank, stride)};
}

Points Sorted(Points points) {
  std::ranges::sort(points);
  return points;
}

// Mostly dense maps in one order of dimensions, with some gaps, broadcasts and reversals.
std::unique_ptr<Trial> RandomSpace(Random& random) {
  Numbers parallel(random() % 4);
  Numbers reduced(random() % 4);
  std::ranges::generate(parallel, [&] { return 1 + random() % 3; });
  std::ranges::generate(reduced, [&] { return random() % 12 == 0 ? 0 : 1 + random() % 3; });
  auto trial = std::make_unique<Trial>(parallel, reduced);
  std::vector<size_t> order(trial->sizes.size());
  std::iota(order.rbegin(), order.rend(), 0);
  if (random() % 2) {
    std::ranges::shuffle(order, random);
  }
  for (int map = 0; map < kMaps; ++map) {
    Numbers strides(order.size());
    int64_t step = random() % 4 == 0 ? -1 : 1;
    for (const size_t d : order) {
      step += random() % 12 == 0;
      strides[d] = random() % 12 == 0 ? 0 : step;
      step *= trial->sizes[d];
    }
    trial->AddMap(strides, map);
  }
  return trial;
}

MergedSpace ByFirstMap(const npukit_launch& launch, int map_count, bool keeps_reduced_order) {
  const int64_t* strides = MapOf(launch, 0) + 1;
  const auto is_inside = [&](int a, int b) { return std::abs(strides[a]) < std::abs(strides[b]); };
  return {launch, map_count, is_inside, keeps_reduced_order};
}

void CheckNothingIsLeftToMerge(const MergedSpace& space) {
  for (int d = 0; d < space.rank; ++d) {
    CHECK(space.sizes[d] != 1);
    if (d == 0 || d == space.parallel_rank || space.sizes[d] == 0) {
      continue;
    }
    const auto continues = [&](const auto& strides) { return strides[d - 1] == strides[d] * space.sizes[d]; };
    CHECK(!std::all_of(space.strides, space.strides + kMaps, continues));
  }
}

Numbers SizesOf(const MergedSpace& space) { return {space.sizes, space.sizes + space.rank}; }

TEST_CASE("without sorting, every map gives the same values in the same order") {
  for (int seed = 0; seed < kSeeds; ++seed) {
    INFO("seed " << seed);
    Random random(seed);
    const auto trial = RandomSpace(random);
    const npukit_launch launch = trial->launch();
    const MergedSpace space(launch, kMaps);
    CHECK(WalksOf(space) == WalksOf(launch));
    CheckNothingIsLeftToMerge(space);
  }
}

TEST_CASE("sorting keeps the rows and the elements, and for a scan the order of the elements") {
  for (int seed = 0; seed < kSeeds; ++seed) {
    INFO("seed " << seed);
    Random random(seed);
    const auto trial = RandomSpace(random);
    const npukit_launch launch = trial->launch();
    const bool scans = random() % 2;
    const MergedSpace space = ByFirstMap(launch, kMaps, scans);
    const auto [rows, elements] = WalksOf(space);
    const auto [given_rows, given_elements] = WalksOf(launch);
    CHECK(Sorted(rows) == Sorted(given_rows));
    CHECK(Sorted(elements) == Sorted(given_elements));
    CHECK((!scans || elements == given_elements));
    CheckNothingIsLeftToMerge(space);
  }
}

TEST_CASE("a permuted dense array merges once it is sorted, but its rows never join its elements") {
  Trial trial({2, 1, 3}, {4, 5});
  trial.AddMap({20, 99, 40, 1, 4});
  CHECK(SizesOf(MergedSpace(trial.launch(), 1)) == Numbers{2, 3, 4, 5});
  CHECK(SizesOf(ByFirstMap(trial.launch(), 1, true)) == Numbers{6, 4, 5});
  const MergedSpace space = ByFirstMap(trial.launch(), 1, false);
  CHECK(SizesOf(space) == Numbers{6, 20});
  CHECK(space.parallel_rank == 1);
}

TEST_CASE("dimensions that tie keep their order") {
  Trial trial({2, 3, 4});
  trial.AddMap({0, 0, 0});
  trial.AddMap({1, 7, 100});
  CHECK(SizesOf(ByFirstMap(trial.launch(), 2, false)) == Numbers{2, 3, 4});
}

TEST_CASE("strides that agree only by overflowing do not merge") {
  Trial trial({3, 4});
  trial.AddMap({0, int64_t{1} << 62});
  CHECK(SizesOf(MergedSpace(trial.launch(), 1)) == Numbers{3, 4});
}

TEST_CASE("it holds the largest launch") {
  Trial trial(Numbers(NPUKIT_MAX_RANK, 2));
  for (int map = 0; map < NPUKIT_MAX_MAPS; ++map) {
    trial.AddMap(Numbers(NPUKIT_MAX_RANK, map));
  }
  const MergedSpace space(trial.launch(), NPUKIT_MAX_MAPS);
  CHECK(space.rank == NPUKIT_MAX_RANK);
  CHECK(space.strides[NPUKIT_MAX_MAPS - 1][NPUKIT_MAX_RANK - 1] == NPUKIT_MAX_MAPS - 1);
}

}  // namespace
}  // namespace npukit::vm

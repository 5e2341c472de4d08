// Runs each class of layouts on a driver, against the reference interpreter. The conformance suite's buffers are small
// and not aligned, so they reach few of the classes.
#include <doctest/doctest.h>

#include <numeric>

#include "core/conformance/trials.h"
#include "core/drivers/codegen/tests/workloads.h"

namespace npukit::codegen {
namespace {

using conformance::Pick;
using conformance::PickFrom;
using vm::Numbers;

const npukit_driver& Driver() {
  static const npukit_driver driver = [] {
    const npukit_driver& table = *npukit_get_driver();
    const npukit_options options = {sizeof options, 1, 2, 0, nullptr, 0, 0};
    uint32_t count = 0;
    const npukit_status status = table.open(&options, &count);
    REQUIRE_MESSAGE(status.code == NPUKIT_OK, conformance::Describe(status));
    std::atexit(table.close);
    return table;
  }();
  return driver;
}

double UlpsFor(vm::DType dtype) {
  switch (dtype) {
    case NPUKIT_FLOAT32: return 32;
    case NPUKIT_FLOAT64: return 1 << 14;  // The interpreter adds a row's terms one by one, in no wider type.
    case NPUKIT_FLOAT16: return 1 << 13;  // One unit of their own, in those of float32.
    default: return 1 << 16;
  }
}

void Check(const Workload& workload, bool is_aligned = true) {
  INFO(Describe(workload), ", aligned ", is_aligned);
  conformance::Session session(Driver(), {.guard = is_aligned ? 0u : 256u});
  const conformance::Tolerance rounding = {UlpsFor(workload.dtype), workload.op == Op::kNormalize ? 4.0 : 0.0};
  CHECK_NOTHROW(
      CheckTrial(session, *TrialOf(workload, true), workload.is_exact() ? conformance::Tolerance{} : rounding));
  CHECK(session.declined == 0);
}

TEST_CASE("pointwise tiles") {
  Check({Op::kAddBias, NPUKIT_BFLOAT16, {130, 520}});
  Check({Op::kDouble, NPUKIT_FLOAT32, {(1 << 18) + 3}});
  Check({Op::kDropout, NPUKIT_FLOAT16, {70000}});
  Check({Op::kGather, NPUKIT_FLOAT32, {300, 260}});
  Check({Op::kScatterAdd, NPUKIT_FLOAT32, {300, 261}});
}

TEST_CASE("transposing tiles") {
  Check({Op::kCopy, NPUKIT_INT16, {3, 96, 236}, {}, {0, 2, 1}});
  Check({Op::kCopy, NPUKIT_FLOAT32, {523, 515}, {}, {1, 0}});
}

TEST_CASE("rows in registers") {
  Check({Op::kSoftmax, NPUKIT_FLOAT32, {90}, {776}});
  Check({Op::kNormalize, NPUKIT_BFLOAT16, {3}, {4096}});
}

TEST_CASE("a long softmax sums while it looks for its peak") { Check({Op::kSoftmax, NPUKIT_FLOAT32, {9}, {9001}}); }

TEST_CASE("columns") {
  Check({Op::kSum, NPUKIT_FLOAT16, {520}, {131}, {1, 0}});
  Check({Op::kCumSum, NPUKIT_INT32, {3}, {40001}, {1, 0}});
}

TEST_CASE("split rows") {
  Check({Op::kSum, NPUKIT_FLOAT32, {}, {300004}});
  Check({Op::kNormalize, NPUKIT_FLOAT32, {2}, {7, 10004}, {1, 0, 2}});
  Check({Op::kScale, NPUKIT_FLOAT32, {8}, {9001}, {1, 0}});
  Check({Op::kCumSum, NPUKIT_INT64, {2}, {50002}});
}

// Sizes that end inside a tile, at its end, or just past a part.
Numbers RandomSizes(conformance::Random& random, int rank) {
  Numbers sizes;
  int64_t room = PickFrom<int64_t>(random, {70000, 140000, 300000});
  for (int d = 1; d < rank; ++d) {
    sizes.push_back(std::min(room, PickFrom<int64_t>(random, {1, 2, 3, 8, 16, 20, 33, 64, 130, 256, 1024, 4096})));
    room /= sizes.back();
  }
  const auto unit = PickFrom<int64_t>(random, {1, 2, 4, 16, 16});
  sizes.push_back((room + unit) / unit * unit);
  std::shuffle(sizes.begin(), sizes.end(), random);
  return sizes;
}

Workload RandomWorkload(conformance::Random& random) {
  Workload workload = {Op(random() % int(Op::kCount)), NPUKIT_FLOAT32, RandomSizes(random, int(Pick(random, 1, 4)))};
  workload.dtype = PickFrom<vm::DType>(random, {NPUKIT_FLOAT32, NPUKIT_FLOAT64, NPUKIT_BFLOAT16, NPUKIT_FLOAT16});
  // An atomic rounds after each term, so in few bits its order would show.
  if (workload.op == Op::kScatterAdd || (workload.is_exact() && random() % 3 == 0)) {
    workload.dtype = PickFrom<vm::DType>(random, {NPUKIT_INT8, NPUKIT_INT16, NPUKIT_INT32, NPUKIT_INT64});
  }
  workload.order.resize(workload.parallel.size());
  std::iota(workload.order.begin(), workload.order.end(), 0);
  if (random() % 2 == 0) {
    std::shuffle(workload.order.begin(), workload.order.end(), random);
  }
  workload.padding = PickFrom<int64_t>(random, {0, 0, 0, 1, 16});
  if (!workload.is_pointwise()) {
    const int64_t parallel_rank = Pick(random, 0, std::ssize(workload.parallel) - 1);
    workload.reduced.assign(workload.parallel.begin() + parallel_rank, workload.parallel.end());
    workload.parallel.resize(parallel_rank);
  }
  return workload;
}

TEST_CASE("random workloads" * doctest::test_suite("random")) {
  const char* count = std::getenv("TEST_PROGRAMS");
  for (int seed = 0; seed < (count != nullptr ? std::stoi(count) : 2); ++seed) {
    conformance::Random random(seed);
    const Workload workload = RandomWorkload(random);
    Check(workload, random() % 8 != 0);
  }
}

}  // namespace
}  // namespace npukit::codegen

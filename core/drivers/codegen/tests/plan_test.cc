// The plans for operators at real sizes, on a device with 132 compute units. Nothing is compiled or run.
#include <doctest/doctest.h>

#include "core/drivers/codegen/program.h"
#include "core/drivers/codegen/tests/workloads.h"

namespace npukit::codegen {
namespace {

constexpr Target kLargeGpu = {&kCuda, 256, 132, INT32_MAX, 4096};

struct Planner {
  explicit Planner(const Workload& first, const Target& target = kLargeGpu, const char* name = nullptr)
      : program(Named(TrialOf(first, false)->code.program(), name), target, [this](const Source& source) {
          sources.push_back(source);
          return std::make_shared<Kernel>();
        }) {}

  static npukit_program Named(npukit_program code, const char* name) {
    code.name = name;
    return code;
  }

  Binding Bind(const Workload& workload) { return program.Bind(TrialOf(workload, false)->launch()); }

  std::vector<Source> sources;
  Program program;
};

struct Plan {
  explicit Plan(const Workload& workload, const Target& target = kLargeGpu)
      : planner(workload, target), binding(planner.Bind(workload)) {}

  size_t size() const { return binding.dispatches.size(); }
  // The dispatch with the most groups.
  const Dispatch& main() const { return *std::ranges::max_element(binding.dispatches, {}, &Dispatch::groups); }

  Planner planner;
  Binding binding;
};

TEST_CASE("a thread takes 16 bytes at once") {
  for (const vm::DType dtype : {NPUKIT_INT8, NPUKIT_BFLOAT16, NPUKIT_FLOAT32, NPUKIT_FLOAT64}) {
    const Plan plan({Op::kAddBias, dtype, {4096, 4096}});
    CHECK(plan.size() == 1);
    CHECK(plan.main().variant.slots * vm::SizeOf(dtype) == 16);
    CHECK(plan.main().variant.packed_maps == 0b111);
  }
}

TEST_CASE("a buffer that is not aligned is not packed") {
  const Workload workload = {Op::kAddBias, NPUKIT_FLOAT32, {4096, 4096}};
  const auto trial = TrialOf(workload, false);
  trial->buffers[1].offset = 4;
  Planner planner(workload);
  CHECK(planner.program.Bind(trial->launch()).dispatches[0].variant.packed_maps == 0b101);
}

TEST_CASE("an odd size leaves only its edge to a kernel without vectors") {
  const Plan plan({Op::kDouble, NPUKIT_FLOAT32, {50257 * 33}});
  CHECK(plan.size() == 2);
  CHECK(plan.main().variant.slots == 4);
}

TEST_CASE("a transpose has vectors on both sides") {
  const Plan plan({Op::kCopy, NPUKIT_FLOAT32, {8192, 4096}, {}, {1, 0}});
  CHECK(plan.main().variant.shape == Shape::kTransposing);
  CHECK(plan.main().variant.crossing_maps == 0b01);
  CHECK(plan.main().variant.packed_maps == 0b10);
}

TEST_CASE("rows of up to 4,096 elements stay in registers") {
  for (const int64_t length : {64, 768, 1024, 4096, 8192}) {
    const Plan plan({Op::kNormalize, NPUKIT_BFLOAT16, {8192}, {length}});
    CHECK(plan.size() == 1);
    CHECK(plan.main().variant.holds_row == (length <= 4096));
  }
}

TEST_CASE("few long rows are split, so that they fill the device") {
  const std::pair<Workload, size_t> workloads_and_stages[] = {
      {{Op::kSum, NPUKIT_FLOAT32, {}, {1 << 28}}, 2},
      {{Op::kSum, NPUKIT_BFLOAT16, {4096}, {65536}, {1, 0}}, 2},
      {{Op::kArgMax, NPUKIT_FLOAT32, {}, {1 << 26}}, 2},
      {{Op::kCumSum, NPUKIT_INT64, {}, {1 << 26}}, 3},
      {{Op::kSoftmax, NPUKIT_FLOAT32, {4}, {1 << 22}}, 5},
      {{Op::kNormalize, NPUKIT_FLOAT32, {64}, {128, 12544}, {1, 0, 2}}, 4},
      {{Op::kScale, NPUKIT_FLOAT16, {64}, {128 * 12544}, {1, 0}}, 1},
  };
  for (const auto& [workload, stages] : workloads_and_stages) {
    const Plan plan(workload);
    CHECK(plan.size() == stages);
    CHECK(plan.main().groups >= 4 * kLargeGpu.compute_units);
    CHECK(plan.main().variant.slots * vm::SizeOf(workload.dtype) == 16);
    CHECK(plan.binding.workspace_size < 1 << 20);
  }
}

TEST_CASE("many rows and short ones are not split") {
  CHECK(Plan({Op::kSoftmax, NPUKIT_FLOAT32, {2048}, {128256}}).size() == 1);
  CHECK(Plan({Op::kSum, NPUKIT_FLOAT32, {}, {16384}}).size() == 1);
}

TEST_CASE("a row that is stored to one place is not split") {
  const Workload workload = {Op::kSoftmax, NPUKIT_FLOAT32, {1}, {1 << 22}};
  const auto trial = TrialOf(workload, false);
  trial->maps.back() = 0;
  Planner planner(workload);
  CHECK(planner.program.Bind(trial->launch()).dispatches.size() == 1);
}

TEST_CASE("only places beyond 31 bits are counted in 64") {
  CHECK(Plan({Op::kDouble, NPUKIT_UINT8, {1 << 30}}).main().variant.is_narrow);
  CHECK(!Plan({Op::kDouble, NPUKIT_UINT8, {int64_t{5} << 30}}).main().variant.is_narrow);
  CHECK(!Plan({Op::kDouble, NPUKIT_UINT8, {3, 5}, {}, {}, int64_t{1} << 30}).main().variant.is_narrow);
}

TEST_CASE("a growing size meets few classes") {
  Planner planner({Op::kSoftmax, NPUKIT_FLOAT32, {32}, {2}});
  for (int64_t length = 2; length < 9000; ++length) {
    planner.Bind({Op::kSoftmax, NPUKIT_FLOAT32, {32}, {length}});
  }
  CHECK(planner.sources.size() <= 7);
}

TEST_CASE("a launch is cut to the groups that the device can count") {
  Target target = kLargeGpu;
  target.most_groups = 3;
  const Plan plan({Op::kDouble, NPUKIT_FLOAT32, {2000}}, target);
  REQUIRE(plan.size() == 3);
  CHECK(plan.binding.dispatches[2].groups == 2);
}

TEST_CASE("words that do not fit in the arguments go in a table, or are declined") {
  Target target = kLargeGpu;
  target.most_argument_bytes = 128;
  const Workload workload = {Op::kAddBias, NPUKIT_FLOAT32, {5, 7}};
  CHECK_THROWS_WITH(Plan(workload, target), doctest::Contains("kernel's arguments"));
  target.dialect = &kOpenCl;
  CHECK(Plan(workload, target).main().variant.has_table);
}

TEST_CASE("a kernel bears its op's name, which stays text") {
  const Workload workload = {Op::kDouble, NPUKIT_FLOAT32, {5}};
  Planner planner(workload, kLargeGpu, "aten::add.Tensor\n#error $0 \xC3\xA9");
  planner.Bind(workload);
  CHECK(planner.sources[0].name == "npukit_aten_add_Tensor_error_0_");
  CHECK(planner.sources[0].text.find("#error") == std::string::npos);
}

}  // namespace
}  // namespace npukit::codegen

// What NVRTC makes of the kernels for operators at real sizes.
#include <doctest/doctest.h>

#include "core/drivers/codegen/program.h"
#include "core/drivers/codegen/tests/workloads.h"
#include "core/drivers/cuda/tests/ptx/real_nvrtc.h"

namespace npukit::cuda {
namespace {

using codegen::Op;
using codegen::Workload;

struct CheckedKernel : codegen::Kernel {
  explicit CheckedKernel(Compiled compiled) : compiled(std::move(compiled)) {}

  const Compiled compiled;
};

// Checks that no kernel of the plan leaves its registers, and gives the one with the most blocks.
Compiled MainKernel(const Workload& workload, int architecture = 90) {
  INFO(Describe(workload));
  const auto compile = [&](const codegen::Source& source) {
    const Compiled compiled = CompileWithRealNvrtc(source.text, architecture);
    CHECK(compiled.spilled_bytes == 0);
    CHECK(compiled.stack_bytes == 0);
    CHECK(compiled.registers <= 80);  // Three blocks fit on a multiprocessor.
    CHECK(compiled.Count("div.u") + compiled.Count("div.s") + compiled.Count("rem.") == 0);
    return std::make_shared<CheckedKernel>(compiled);
  };
  const auto trial = TrialOf(workload, false);
  codegen::Program program(trial->code.program(), {&codegen::kCuda, 256, 132, INT32_MAX, 4096}, compile);
  const codegen::Binding binding = program.Bind(trial->launch());
  const auto main = std::ranges::max_element(binding.dispatches, {}, &codegen::Dispatch::groups);
  return static_cast<const CheckedKernel&>(*main->kernel).compiled;
}

// Those of 16 bytes.
int WideAccesses(const Compiled& compiled, const std::string& kind) {
  int count = 0;
  for (const char* type : {"v4.u32", "v4.b32", "v4.f32", "v2.u64", "v2.b64", "v2.f64"}) {
    count += compiled.Count(kind + ".global." + type);
  }
  return count;
}

void CheckAllWide(const Compiled& compiled, const std::string& kind) {
  CHECK(WideAccesses(compiled, kind) > 0);
  CHECK(WideAccesses(compiled, kind) == compiled.Count(kind + ".global"));
}

TEST_CASE("pointwise ops, transposes, softmax and scans load and store 16 bytes at once") {
  const Workload workloads[] = {
      {Op::kAddBias, NPUKIT_BFLOAT16, {4096, 4096}},  {Op::kDouble, NPUKIT_UINT8, {1 << 24}},
      {Op::kDouble, NPUKIT_FLOAT64, {1 << 24}},       {Op::kCopy, NPUKIT_FLOAT32, {4096, 4096}, {}, {1, 0}},
      {Op::kSoftmax, NPUKIT_FLOAT16, {4096}, {1024}}, {Op::kSoftmax, NPUKIT_FLOAT32, {4096}, {32000}},
      {Op::kCumSum, NPUKIT_FLOAT32, {4096}, {4096}},
  };
  for (const Workload& workload : workloads) {
    INFO(Describe(workload));
    const Compiled compiled = MainKernel(workload);
    CheckAllWide(compiled, "ld");
    CheckAllWide(compiled, "st");
  }
}

TEST_CASE("split sums and norms load 16 bytes at once") {
  CheckAllWide(MainKernel({Op::kSum, NPUKIT_FLOAT32, {}, {1 << 26}}), "ld");
  CheckAllWide(MainKernel({Op::kSum, NPUKIT_BFLOAT16, {4096}, {4096}, {1, 0}}), "ld");
  CheckAllWide(MainKernel({Op::kNormalize, NPUKIT_FLOAT32, {256}, {128 * 3136}, {1, 0}}), "ld");
}

TEST_CASE("a batch norm of 16-bit floats with its channels last takes fewer rows at once, and does not spill") {
  CHECK(MainKernel({Op::kNormalize, NPUKIT_BFLOAT16, {256}, {128 * 3136}, {1, 0}}).Count("ld.global.v4.u16") > 0);
}

TEST_CASE("a norm loads a held row once, and joins its lanes by shuffles") {
  const Compiled compiled = MainKernel({Op::kNormalize, NPUKIT_BFLOAT16, {4096}, {4096}});
  CHECK(WideAccesses(compiled, "ld") == 4);  // Two steps of the input, and of the weight.
  CHECK(compiled.Count("shfl.sync.bfly") > 0);
}

TEST_CASE("a long row is read twice for a softmax or a norm, and once for an argmax") {
  CHECK(WideAccesses(MainKernel({Op::kSoftmax, NPUKIT_BFLOAT16, {4096}, {32000}}), "ld") == 2 * 2);
  CHECK(WideAccesses(MainKernel({Op::kNormalize, NPUKIT_BFLOAT16, {4096}, {32000}}), "ld") == 2 * 2 + 2);
  CHECK(WideAccesses(MainKernel({Op::kArgMax, NPUKIT_BFLOAT16, {4096}, {32000}}), "ld") == 2);
}

TEST_CASE("four elements of a dropout share one Philox counter") {
  const Compiled compiled = MainKernel({Op::kDropout, NPUKIT_BFLOAT16, {1 << 24}});
  CheckAllWide(compiled, "ld");
  CHECK(compiled.Count("mul.hi.u32") > 0);
  CHECK(compiled.Count("mul.hi.u32") <= 2 * 20);  // A thread has eight elements, and a counter takes 20 products.
}

TEST_CASE("a scattered sum of floats uses the native atomic") {
  CHECK(MainKernel({Op::kScatterAdd, NPUKIT_FLOAT32, {4096, 4096}}).Count(".global.add.f32") == 4);
}

TEST_CASE("bfloat16 is rounded by an instruction only where there is one") {
  const Workload workload = {Op::kAddBias, NPUKIT_BFLOAT16, {4096, 4096}};
  CHECK(MainKernel(workload, 75).Count("cvt.rn.bf16") == 0);
  CHECK(MainKernel(workload, 120).Count("cvt.rn.bf16") > 0);
}

}  // namespace
}  // namespace npukit::cuda

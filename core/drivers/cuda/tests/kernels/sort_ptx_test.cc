// The sort's kernels through NVIDIA's compiler.
#include <doctest/doctest.h>

#include "core/drivers/cuda/sort/sources.h"
#include "core/drivers/cuda/tests/ptx/real_nvrtc.h"

namespace npukit::cuda::tests {
namespace {

void CheckNothingSpills(int element_size, int architecture) {
  for (const std::string& source : {sort::NetworkSource(element_size), sort::RadixSource(element_size)}) {
    const Compiled compiled = CompileWithRealNvrtc(source, architecture);
    INFO(element_size, " bytes on sm_", architecture, ", with ", compiled.registers, " registers");
    CHECK(compiled.registers > 0);
    CHECK(compiled.spilled_bytes == 0);
    CHECK(compiled.stack_bytes == 0);
  }
}

TEST_CASE("the sort keeps its items in registers") { CheckNothingSpills(4, 90); }

TEST_CASE("it does so for every size of element, on several GPUs" * doctest::test_suite("long")) {
  for (const int architecture : {75, 80, 90, 100, 120}) {
    for (const int element_size : {1, 2, 4, 8}) {
      CheckNothingSpills(element_size, architecture);
    }
  }
}

}  // namespace
}  // namespace npukit::cuda::tests

// Compiles the kernels of the conformance suite's programs with NVRTC. The host driver runs the suite.
#include <doctest/doctest.h>

#include <set>

#include "core/conformance/checks.h"
#include "core/drivers/codegen/program.h"
#include "core/drivers/cuda/tests/ptx/real_nvrtc.h"

namespace npukit::cuda {
namespace {

std::map<npukit_executable*, std::unique_ptr<codegen::Program>> programs;
std::set<std::string> sources;

std::shared_ptr<codegen::Kernel> Compile(const codegen::Source& source) {
  if (sources.insert(source.text).second) {
    INFO(source.text);
    int spilled_bytes = 0;
    CHECK_NOTHROW(spilled_bytes = CompileWithRealNvrtc(source.text).spilled_bytes);
    CHECK(spilled_bytes == 0);
  }
  return std::make_shared<codegen::Kernel>();
}

npukit_status LoadProgram(uint32_t device, const npukit_program* program, npukit_executable** out,
                          npukit_traits* traits) {
  const npukit_status status = npukit_get_driver()->load_program(device, program, out, traits);
  if (status.code == NPUKIT_OK) {
    constexpr codegen::Target kTarget = {&codegen::kCuda, 256, 132, INT32_MAX, 32764};
    programs[*out] = std::make_unique<codegen::Program>(*program, kTarget, Compile);
  }
  return status;
}

npukit_status LaunchProgram(npukit_stream* stream, npukit_executable* executable, const npukit_launch* launch) {
  const npukit_status status = npukit_get_driver()->launch_program(stream, executable, launch);
  if (status.code == NPUKIT_OK) {
    programs.at(executable)->Bind(*launch);
  }
  return status;
}

TEST_CASE("every program compiles, and none spills") {
  npukit_driver driver = *npukit_get_driver();
  const npukit_options options = {sizeof options, 1, 1, 0, nullptr, 0, 0};
  uint32_t count = 0;
  REQUIRE(driver.open(&options, &count).code == NPUKIT_OK);
  driver.load_program = LoadProgram;
  driver.launch_program = LaunchProgram;
  driver.get_extension = nullptr;

  const char* only = std::getenv("TEST_CHECKS");
  for (const conformance::Check& check : conformance::AllChecks()) {
    if (check.tier == 1 && check.name.starts_with(only != nullptr ? only : "")) {
      const conformance::Verdict verdict = Run(check, driver, {.guard = 0});
      CHECK_MESSAGE(verdict.outcome != "failed", check.name << ": " << verdict.text);
    }
  }
  CHECK(!sources.empty());
  driver.close();
}

}  // namespace
}  // namespace npukit::cuda

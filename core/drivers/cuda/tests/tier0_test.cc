// The conformance suite's checks of tier 0 and of the extensions, with no Python, so that the sanitizers can watch the
// driver's threads.
#include <dlfcn.h>
#include <doctest/doctest.h>

#include "core/conformance/checks.h"

namespace npukit::conformance {
namespace {

TEST_CASE("tier 0 and the extensions") {
  void* library = dlopen("core/drivers/cuda/_npukit_cuda/libnpukit_cuda.so", RTLD_NOW);
  REQUIRE_MESSAGE(library, dlerror());
  const npukit_driver& driver = *reinterpret_cast<decltype(&npukit_get_driver)>(dlsym(library, "npukit_get_driver"))();
  const npukit_options options = {sizeof options, 1, 1, 0, nullptr, 0, 0};
  uint32_t count = 0;
  ExpectCode(NPUKIT_OK, driver.open(&options, &count), "open");
  for (const Check& check : AllChecks()) {
    const bool is_extension = check.name.starts_with("additions.") && check.tier < 2;
    if ((check.tier == 0 && check.name != "memory.sharing") || is_extension) {
      const Verdict verdict = Run(check, driver, {.devices = count});
      CHECK_MESSAGE(verdict.outcome == "passed", check.name << ": " << verdict.text);
    }
  }
}

}  // namespace
}  // namespace npukit::conformance

#include "core/runtime/device/driver_library.h"

#include <doctest/doctest.h>

#include <cstdlib>

namespace npukit::runtime {
namespace {

using doctest::Contains;

npukit_driver LoadAltered(const char* alteration) {
  setenv("ALTERATION", alteration, 1);
  return LoadDriver(std::getenv("ALTERED_DRIVER"));
}

TEST_CASE("a driver is checked when it is loaded") {
  CHECK(TierOf(LoadAltered("none")) == 2);
  CHECK(TierOf(LoadAltered("short")) == 0);
  CHECK_THROWS_WITH(LoadAltered("too-new"),
                    Contains("is too new: it has ABI version 2, and this npukit knows up to 1"));
  CHECK_THROWS_WITH(LoadAltered("incomplete"), Contains("lacks allocate, launch_program."));
  CHECK_THROWS_WITH(LoadDriver("libm.so.6"), Contains("libm.so.6 is no driver"));
  CHECK_THROWS_WITH(LoadDriver("/no/such.so"), Contains("/no/such.so cannot be loaded"));
}

}  // namespace
}  // namespace npukit::runtime

#include "core/runtime/launch/bounded_cache.h"

#include <doctest/doctest.h>

#include <vector>

namespace npukit::runtime {
namespace {

TEST_CASE("a bounded cache keeps what was used last") {
  BoundedCache<int> cache(2);
  int made = 0;
  const auto get = [&](const char* key) { return *cache.Get(key, [&] { return std::make_shared<int>(++made); }); };
  CHECK(std::vector{get("a"), get("b"), get("a"), get("c"), get("a"), get("b")} == std::vector{1, 2, 1, 3, 1, 4});
  CHECK(cache.size() == 2);
}

}  // namespace
}  // namespace npukit::runtime

#pragma once

#include <doctest/doctest.h>
#include <hwy/targets.h>

#include "core/drivers/host/memory.h"
#include "core/drivers/host/simd/simd.h"

namespace npukit::host {

// Opened with two devices. Each allocation is a heap block of its exact size, so that ASan sees a read past it.
inline const npukit_driver& Driver() {
  static const npukit_driver driver = [] {
    npukit_driver table = *npukit_get_driver();
    const npukit_options options = {sizeof options, 2, 3, 0, nullptr, 0, 0};
    uint32_t count;
    REQUIRE(table.open(&options, &count).code == NPUKIT_OK);
    std::atexit(table.close);
    table.get_extension = [](const char* name) {
      return std::string_view(name) == "sharing" ? nullptr : npukit_get_driver()->get_extension(name);
    };
    table.allocate = [](uint32_t device, uint64_t size, npukit_allocation** allocation, void** address) {
      if (size >> 40 || posix_memalign(address, kVectorBytes, size))
        return npukit_get_driver()->allocate(device, size, allocation, address);
      *allocation = new npukit_allocation{static_cast<std::byte*>(*address), size};
      return npukit_status{};
    };
    table.deallocate = [](npukit_allocation* allocation) {
      if (!allocation->is_imported) std::free(allocation->data);
      delete allocation;
    };
    return table;
  }();
  return driver;
}

// Runs `test` on each instruction set of this target: AVX-512 if the environment says so, or else those below it.
template <class Test>
void OnEachInstructionSet(Test test) {
  const bool wide = std::getenv("TEST_AVX512");
  const int64_t available = hwy::SupportedTargets();
  REQUIRE_MESSAGE((!wide || available & HWY_AVX3), "this CPU has no AVX-512");
  for (const int64_t target : wide ? std::vector{HWY_AVX3} : std::vector{HWY_AVX2, HWY_SSE2}) {
    if (!(available & target)) continue;
    hwy::SetSupportedTargetsForTest(target);
    const std::string name = InstructionSet();
    INFO(name);
    REQUIRE(name == hwy::TargetName(target));
    test();
  }
  hwy::SetSupportedTargetsForTest(0);
}

}  // namespace npukit::host

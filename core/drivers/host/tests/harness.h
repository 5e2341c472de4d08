// Runs test launches on the host driver's machine, and compares them with the reference interpreter.
#pragma once

#include <doctest/doctest.h>
#include <hwy/targets.h>

#include <algorithm>
#include <cmath>
#include <random>

#include "core/drivers/host/memory.h"
#include "core/drivers/host/run_program.h"
#include "core/vm/tests/test_launch.h"

namespace npukit::host {

using vm::Numbers;
using vm::TestLaunch;
using vm::Value;
using Random = std::mt19937_64;

inline int64_t Pick(Random& random, int64_t least, int64_t greatest) {
  return least + random() % (greatest - least + 1);
}

template <class T>
T PickFrom(Random& random, const std::vector<T>& choices) {
  return choices[random() % choices.size()];
}

// Runs `test` on each instruction set of this target: AVX-512 if the environment says so, or else those below it.
template <class Test>
void OnEachInstructionSet(Test test) {
  const bool wide = std::getenv("TEST_AVX512");
  const int64_t available = hwy::SupportedTargets();
  REQUIRE_MESSAGE((!wide || available & HWY_AVX3), "this CPU has no AVX-512");
  for (const int64_t target : wide ? Numbers{HWY_AVX3} : Numbers{HWY_AVX2, HWY_SSE2}) {
    if (!(available & target)) continue;
    hwy::SetSupportedTargetsForTest(target);
    const std::string name = InstructionSet();
    INFO(name);
    REQUIRE(name == hwy::TargetName(target));
    test();
  }
  hwy::SetSupportedTargetsForTest(0);
}

inline std::pair<TestLaunch::Memory, npukit_fault> RunOnHost(const TestLaunch& t, Pool& pool) {
  TestLaunch::Memory memory = t.memory;
  std::vector<npukit_allocation> allocations;
  for (auto& buffer : memory) allocations.push_back({buffer.data(), buffer.size()});
  std::vector<npukit_buffer> buffers = t.buffers;
  for (size_t i = 0; i < buffers.size(); ++i) buffers[i].allocation = &allocations[i];
  npukit_launch launch = t.launch();
  launch.buffers = buffers.data();
  const npukit_fault fault = RunProgram(pool, Executable(t.code.program()), launch);
  return {std::move(memory), fault};
}

// Floats may differ by `ulps`. With none, only NaNs may differ in their bits.
inline bool Agree(DType dtype, const std::byte* ours, const std::byte* reference, double ulps) {
  if (std::memcmp(ours, reference, vm::SizeOf(dtype)) == 0) return true;
  if (!vm::IsFloat(dtype)) return false;
  const DType type = vm::ValueType(dtype);
  const double a = vm::AsDouble(type, vm::ReadElement(dtype, ours)),
               b = vm::AsDouble(type, vm::ReadElement(dtype, reference));
  if (std::isnan(a) || std::isnan(b)) return std::isnan(a) && std::isnan(b);
  if (ulps == 0 || std::isinf(b)) return false;
  const bool single = type == NPUKIT_FLOAT32;
  const double unit = b == 0 ? 0 : std::ldexp(single ? 0x1p-23 : 0x1p-52, std::ilogb(b));
  return std::abs(a - b) <= std::max(ulps * unit, single ? 0x1p-126 : 0x1p-1022);
}

inline void CheckAgainstReference(const TestLaunch& t, double ulps = 0) {
  static Pool pool(3);
  const auto [expected, expected_fault] = t.Reference();
  OnEachInstructionSet([&] {
    const auto [actual, fault] = RunOnHost(t, pool);
    INFO(vm::Print(t.code.program()));
    CHECK((fault.kind == NPUKIT_NO_FAULT) == (expected_fault.kind == NPUKIT_NO_FAULT));
    for (size_t buffer = 0; buffer < actual.size(); ++buffer) {
      const size_t size = vm::SizeOf(t.dtypes[buffer]);
      for (size_t at = 0; at < actual[buffer].size(); at += size) {
        if (Agree(t.dtypes[buffer], &actual[buffer][at], &expected[buffer][at], ulps)) continue;
        const auto show = [&](const TestLaunch::Memory& memory, size_t from) {
          const std::vector<double> values = t.Values(memory, from);
          char text[32];
          return std::string(
              text, std::snprintf(text, sizeof text, "%.17g", at / size < values.size() ? values[at / size] : NAN));
        };
        FAIL_CHECK("buffer " << buffer << ", element " << at / size << " is " << show(actual, buffer) << ", not "
                             << show(expected, buffer) << "; buffer 0 has " << show(t.memory, 0));
        return;
      }
    }
  });
}

// Often a special value, and otherwise one of any magnitude.
inline vm::Scalar AnyValue(Random& random, DType dtype) {
  if (!vm::IsFloat(dtype)) {
    static const Numbers kSpecial = {0,  1,   -1,   2,         31,        32,        63,
                                     64, 255, -128, INT32_MAX, INT32_MIN, INT64_MAX, INT64_MIN};
    const int64_t number = random() % 3 ? int64_t(random()) >> random() % 64 : PickFrom(random, kSpecial);
    return vm::Cast({.i = dtype == NPUKIT_BOOL ? number & 1 : number}, NPUKIT_INT64, dtype);
  }
  static const std::vector<double> kSpecial = {0,     1,        0.5,  1.5,     2.5,      2,     8,      1000,
                                               M_PI,  M_PI / 2, 88.7, 104,     709.7,    65520, 0x1p31, 0x1p63,
                                               1e-40, 1e-310,   3e38, 1.7e308, INFINITY, NAN};
  const double fraction = std::uniform_real_distribution(1.0, 2.0)(random);
  const int kind = random() % 8;
  const double size = kind == 0 ? PickFrom(random, kSpecial)
                                : std::ldexp(fraction, kind == 1 ? Pick(random, -140, 140) : Pick(random, -8, 8));
  return vm::Cast({.f64 = random() % 2 ? size : -size}, NPUKIT_FLOAT64, dtype);
}

inline vm::Access Filled(TestLaunch& t, Random& random, const vm::Access& access) {
  for (size_t i = 0; i < t.memory[access.buffer].size() / vm::SizeOf(access.dtype); ++i)
    t.Set(access.buffer, i, AnyValue(random, access.dtype));
  return access;
}

}  // namespace npukit::host

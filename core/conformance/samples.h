// Seeded values for trials.
#pragma once

#include <algorithm>
#include <cmath>
#include <random>

#include "core/vm/trial.h"

namespace npukit::conformance {

using vm::DType;
using vm::Numbers;
using vm::Trial;
using vm::Value;
using Random = std::mt19937_64;

inline int64_t Pick(Random& random, int64_t least, int64_t greatest) {
  return least + random() % (greatest - least + 1);
}

template <class T>
T PickFrom(Random& random, const std::vector<T>& choices) {
  return choices[random() % choices.size()];
}

// The powers of two from `least` to 1,024, each with its neighbours: where tiles and vectors end.
inline Numbers AroundPowersOfTwo(int64_t least) {
  Numbers sizes;
  for (int64_t power = least; power <= 1024; power *= 2) sizes.insert(sizes.end(), {power - 1, power, power + 1});
  return sizes;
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

inline vm::Access Filled(Trial& t, Random& random, const vm::Access& access) {
  for (size_t i = 0; i < t.memory[access.buffer].size() / vm::SizeOf(access.dtype); ++i)
    t.Set(access.buffer, i, AnyValue(random, access.dtype));
  return access;
}

}  // namespace npukit::conformance

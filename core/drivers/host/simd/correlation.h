// The inner loops of direct convolution, on float32 or float64 values. Each may touch whole vectors past a span.
#pragma once

#include <span>

#include "core/drivers/host/simd/simd.h"

namespace npukit::host {

// One tap of one channel. Both are offsets, in values.
struct Term {
  int64_t source;
  int64_t weight;
};

inline constexpr int64_t kCorrelatedRows = 6;

// sums[row][i] = starts[row] + the sum over the terms of weights[row][term.weight] * sources[term.source + i]
struct Correlation {
  std::span<const Term> terms;
  const void* sources;
  int64_t span;
  int64_t rows;  // At most kCorrelatedRows.
  const void* weights;
  int64_t weight_pitch;
  const void* starts;
  void* sums;
  int64_t sum_pitch;
};
void Correlate(DType type, const Correlation& correlation);

// sums[row][term.weight] += the sum over i of factors[row][i] * sources[term.source + i]
// Past the span, the factors are 0.
struct Contraction {
  std::span<const Term> terms;
  const void* sources;
  int64_t span;
  int64_t rows;
  const void* factors;
  int64_t factor_pitch;
  void* sums;
  int64_t sum_pitch;
};
void Contract(DType type, const Contraction& contraction);

}  // namespace npukit::host

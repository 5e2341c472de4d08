// A softmax over scores that come a block at a time, as attention's do.
#pragma once

#include <cmath>
#include <type_traits>

#include "core/drivers/host/kernels/block.h"

namespace npukit::host {

// The most rows of scores that are weighed at once.
constexpr int64_t kStrip = 12;

// Turns scores into weights. Keeps each row's greatest score so far, and rescales what it has summed when a greater one
// comes. `sums` is null if nothing has been summed yet.
template <class T>
void Weigh(const ValueBlock<T>& scores, ValueBlock<T>* sums, T* greatest, T* total) {
  const auto fold = FindFolds(NPUKIT_GREATEST, std::is_same_v<T, double> ? NPUKIT_FLOAT64 : NPUKIT_FLOAT32).rows;
  double peaks[kStrip];
  for (int64_t i = 0; i < scores.rows; ++i) {
    peaks[i] = greatest[i];
    fold(&peaks[i], scores.row(i), 1, scores.columns, 0);
  }
  for (int64_t i = 0; i < scores.rows; ++i) {
    const T shift = peaks[i] == -INFINITY ? 0 : T(peaks[i]);
    if (sums != nullptr && peaks[i] != greatest[i]) {
      const T fade = std::exp(greatest[i] - shift);
      total[i] *= fade;
      sums->UpdateRow(i, NPUKIT_OP_MUL, Constant<T>(fade));
    }
    greatest[i] = T(peaks[i]);
    total[i] += ExpAndSum(scores.row(i), scores.columns, shift);
  }
}

// After the last block: divides each row of sums by its total weight, and leaves its logsumexp in `total`.
template <class T>
void Normalize(ValueBlock<T>& sums, const T* greatest, T* total) {
  for (int64_t i = 0; i < sums.rows; ++i) {
    sums.UpdateRow(i, NPUKIT_OP_MUL, Constant<T>(total[i] == 0 ? 0 : 1 / total[i]));
    total[i] = greatest[i] + std::log(total[i]);
  }
}

}  // namespace npukit::host

// A matrix of weights that is stored as codes, as the named kernel "quantized_matmul" defines it.
#pragma once

#include "core/aten/ops/prelude.h"

namespace npukit::aten {

struct QuantizedWeight {
  // out = a @ weight^T + bias, for matrices. The bias may be undefined.
  void Linear(const Tensor& out, const Tensor& a, const Tensor& bias) const;
  // Writes as many rows as `out` has, from `first` on.
  void Dequantize(const Tensor& out, int64_t first) const;

  Tensor codes;  // Bytes, with a row for each of the weight's.
  // These have a row for each of the weight's and a column for each group. All but the scales may be undefined.
  Tensor scales;
  Tensor zero_points;
  Tensor offsets;
  Tensor table;
  int64_t depth = 0;
  int64_t group_size = 0;  // At most the depth. With 4 bits it is even, unless it is the depth.
  int64_t bits = 8;
  bool high_first = false;
};

}  // namespace npukit::aten

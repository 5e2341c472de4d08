// A product of activations and a weight of codes, cut into blocks of its result that threads claim.
#pragma once

#include "core/drivers/host/pool.h"
#include "core/drivers/host/simd/quantized.h"

namespace npukit::host {

// Each matrix but `codes` has a column for each column of the result. One with no data is absent.
struct QuantizedOperands {
  Matrix out{};
  Matrix a{};
  Matrix codes{};
  Matrix scales{};  // Without them, the product is one of integers, and exact.
  Matrix zero_points{};
  Matrix offsets{};
  Matrix bias{};
  const float* table = nullptr;
};

class QuantizedProduct {
 public:
  // A group that is shorter than the depth is a multiple of kTermBlock.
  QuantizedProduct(const CodeFormat& format, int64_t rows, int64_t columns, int64_t depth, int64_t group_size);

  uint64_t workspace_size() const;
  // False, having written no result, if activations that it would round do not bear that.
  bool Run(Pool& pool, const QuantizedOperands& operands, std::byte* workspace) const;

 private:
  // The activations, in the workspace.
  struct Arranged {
    uint32_t* words;
    float* sums;
    float* factors;
  };

  void Arrange(const QuantizedOperands& operands, const Arranged& a, int64_t row) const;
  void RunBlock(const QuantizedOperands& operands, const Arranged& a, const Region& block) const;
  void ReadScales(const QuantizedOperands& operands, const Region& block, CodeProduct& product) const;

  CodeFormat format_;
  int64_t rows_;
  int64_t columns_;
  int64_t terms_;
  int64_t run_;
  int64_t runs_in_group_;
  int64_t a_pitch_;
  int64_t height_;
  int64_t width_;
  bool has_vnni_;
};

}  // namespace npukit::host

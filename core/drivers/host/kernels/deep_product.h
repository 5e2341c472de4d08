// A product with a long sum and a small result, such as a weight's gradient. Tiles of that result would each pack both
// operands again, so the threads share the sum instead. Its parts follow from the shape alone.
#pragma once

#include "core/drivers/host/kernels/product.h"

namespace npukit::host {

class DeepProduct {
 public:
  static bool Suits(const Product& shape);

  DeepProduct(const Product& shape, int threads);

  uint64_t workspace_size() const { return parts_ * part_size_ * sizeof(float); }
  void Run(Pool& pool, const Product& product, std::byte* workspace) const;

 private:
  Product PartOf(const Product& product, int64_t part, std::byte* workspace) const;

  int64_t length_;  // Of each part but the last.
  int64_t parts_;
  int64_t part_size_;
  Tiling tiling_;
};

}  // namespace npukit::host

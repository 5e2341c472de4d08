// What the structs of named_kernels.h are made of. That header is generated, and has one for each version of each named
// kernel, such as `Matmul`, with these members:
//
//   kSchema        its name, its version and its operands
//   OperandIndex   the place of each operand, such as kBias
//   Operands<T>    a field for each operand. An optional one is `nullptr` unless it is given.
//   Attributes     a field for each attribute, which holds its default
//   Scalars        a field for each scalar of a launch, with ScalarIndex for their places
//   ScalarCount    how many of those a launch has, given the attributes
#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <span>
#include <stdexcept>
#include <string_view>

#include "core/abi/driver.h"

namespace npukit::kernels {

struct OperandSchema {
  const char* name;
  bool optional;
};

struct AttributeSchema {
  const char* name;
  npukit_scalar default_value;
  bool always_sent;  // Otherwise a request leaves it out at its default.
  int64_t choices;   // How many values an enumeration has.
};

struct Schema {
  bool Matches(const npukit_kernel& kernel) const {
    return kernel.version == version && std::string_view(kernel.name) == name;
  }

  const char* name;
  uint32_t version;
  std::span<const OperandSchema> operands;
  size_t output_count;  // Outputs come first.
  // The arithmetic that it does beyond a pass over its operands, roughly.
  double (*multiply_adds)(const npukit_operand* operands);
};

inline constexpr npukit_operand kAbsentOperand = {0, -1, nullptr, nullptr};

// The value of an attribute that has an integer for each spatial dimension. Empty stands for the default in each.
class SpatialIntegers {
 public:
  static constexpr size_t kCapacity = NPUKIT_MAX_RANK;

  SpatialIntegers() = default;
  SpatialIntegers(std::initializer_list<int64_t> values) : SpatialIntegers(std::span(values)) {}
  template <class Range>
    requires std::convertible_to<const Range&, std::span<const int64_t>>
  SpatialIntegers(const Range& values) {
    for (const int64_t value : values) {
      push_back(value);
    }
  }

  void push_back(int64_t value) {
    if (size_ == kCapacity) {
      throw std::length_error("too many spatial dimensions for a named kernel");
    }
    values_[size_++] = value;
  }

  size_t size() const { return size_; }
  const int64_t* begin() const { return values_.data(); }
  const int64_t* end() const { return values_.data() + size_; }
  int64_t operator[](size_t dimension) const { return values_[dimension]; }

 private:
  size_t size_ = 0;
  std::array<int64_t, kCapacity> values_{};
};

struct NoScalars {
  std::array<int64_t, 0> InOrder() const { return {}; }
};

// These two are in double, since estimates of cost multiply them.
inline double Size(const npukit_operand& operand, int dimension) { return double(operand.sizes[dimension]); }

inline double Elements(const npukit_operand& operand) {
  if (operand.rank < 0) {
    return 0;
  }
  double elements = 1;
  for (int dimension = 0; dimension < operand.rank; ++dimension) {
    elements *= Size(operand, dimension);
  }
  return elements;
}

}  // namespace npukit::kernels

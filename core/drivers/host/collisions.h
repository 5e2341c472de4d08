// Finds a dimension along which the writes of a scatter cannot collide, so that threads can share it.
//
// An address is a sum of strides times numbers: the point's coordinates, and the computed subscripts of the OFFSET. If
// the smaller strides cannot add up to a dimension's, and the greater ones step over all of it, no two of its
// positions share an address.
#pragma once

#include <optional>
#include <span>
#include <vector>

#include "core/vm/merging.h"

namespace npukit::host {

class Collisions {
 public:
  Collisions() = default;
  Collisions(std::span<const vm::Instruction> code, const std::vector<bool>& live);

  // Whether points that differ in this dimension surely write to different places.
  bool AreApart(const vm::MergedSpace& space, int dimension, const npukit_scalar* scalars) const;

 private:
  // A constant or a scalar.
  using Uniform = std::optional<vm::Instruction>;

  struct Subscript {
    Uniform stride;  // Absent for 1.
    Uniform bound;   // Absent unless the write's predicate has checked it.
  };

  void AddSubscripts(std::span<const vm::Instruction> code, uint16_t offset, uint16_t predicate);

  std::optional<uint16_t> map_;  // Absent unless exactly one write may collide.
  std::vector<Subscript> subscripts_;
};

}  // namespace npukit::host

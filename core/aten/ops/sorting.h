#pragma once

#include <bit>

#include "core/aten/launch/kernel.h"

namespace npukit::aten {

// How many of the first `length` entries of a sorted row come before `x`: those below it or, with `right`, not above
// it. `entry(position, predicate)` loads one. The search is unrolled, so a program serves lengths up to a power of two.
template <class Entry>
Value BinarySearch(Kernel& k, int64_t length, Value x, bool right, Entry entry) {
  const Value limit = k.Integer(length);
  Value count = k.Integer(0);
  for (int64_t step = std::bit_floor(uint64_t(length)); step > 0; step /= 2) {
    const Value next = count + step, inside = next <= limit, y = entry(next - 1, inside);
    count = where(inside & (right ? ~(y > x) : ~(y >= x)), next, count);
  }
  return count;
}

}  // namespace npukit::aten

// Writes a program as one OpenCL C kernel.
//
// A work-group takes several rows, and each row gets a power of two of its items, called lanes. A phase is a loop in
// which the lanes stride over the row, and then combine their results in local memory.
#pragma once

#include <string>

#include "core/vm/program.h"

namespace npukit::opencl {

// Where a launch's numbers lie in the array of 64-bit words that the kernel takes. Dimensions come innermost first.
struct Arguments {
  enum { kId, kFirstRow, kEndRow, kElements, kLaneBits, kRowsAreAdjacent, kParallelRank, kReducedRank, kSizes };

  // Words that are few enough are passed by value, and the others in a buffer.
  Arguments(const npukit_program& program, bool by_value)
      : by_value(by_value),
        parallel(by_value ? 5 : NPUKIT_MAX_RANK),
        reduced(by_value ? 2 : NPUKIT_MAX_RANK),
        buffers(Map(program.map_count)),
        scalars(Buffer(program.buffer_count)),
        count(scalars + program.scalar_count) {}

  // Its offset, and then its strides.
  int Map(int map) const { return kSizes + parallel + reduced + map * (1 + parallel + reduced); }
  // Its offset, and then its length, in elements.
  int Buffer(int slot) const { return buffers + 2 * slot; }

  const bool by_value;
  const int parallel, reduced;  // The most dimensions.
  const int buffers, scalars, count;
};

// The kernel is called "run". It takes the words, the record of a fault, and the buffers. The program has no ARG_REDUCE
// or WELFORD. With a SCAN, a row must have one lane.
std::string WriteSource(const npukit_program& program, const Arguments& arguments, size_t group_size);

}  // namespace npukit::opencl

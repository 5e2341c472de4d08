// What one kernel language says differently from another.
#pragma once

#include <span>
#include <string_view>

#include "core/vm/dtype.h"

namespace npukit::codegen {

// In `pattern`, $0 is the address and $1 the term.
struct NativeAtomic {
  vm::DType dtype;
  npukit_combine combine;
  std::string_view pattern;
};

// Kernels are written in the C that OpenCL C and CUDA C++ share, with OpenCL's names for types and built-in functions.
struct Dialect {
  // Supplies those names, and the macros and functions that prelude.h lists.
  std::string_view prelude;
  // Ends the name of a mathematical function of float32, as in "expf".
  std::string_view float32_suffix;
  // SHUFFLE reaches the threads whose numbers differ in so many of the lowest bits.
  int shuffle_bits;
  // Otherwise a buffer argument is the start of an allocation, and the kernel adds the offset.
  bool passes_addresses;
  // Whether the driver can put a kernel's words in a buffer, when they are too many for its arguments.
  bool has_tables;
  // The others are loops of compare-and-swap.
  std::span<const NativeAtomic> atomics;
};

extern const Dialect kOpenCl;
extern const Dialect kCuda;

}  // namespace npukit::codegen

// The operands that a named kernel was planned for, and the checks that every driver makes of them.
#pragma once

#include <vector>

#include "core/abi/kernel_schema.h"
#include "core/vm/dtype.h"

namespace npukit::kit {

using Sizes = std::vector<int64_t>;

struct Operand {
  // The bytes from its first element to the end of its last.
  uint64_t Extent() const;
  // Its sizes and strides in a launch that has this length. They are the planned ones unless a dimension is variable.
  Operand AtLength(int64_t length) const;

  bool present = false;
  vm::DType dtype = NPUKIT_FLOAT32;
  Sizes sizes;
  Sizes strides;
  // In bytes. It divides the offset of its buffer in every launch, and is at least the size of an element.
  uint32_t alignment = 1;
  // The dimension whose size each launch gives, as it does for attention's keys, or -1. `sizes` has its bound.
  int variable_dimension = -1;
  bool is_packed = false;  // Whether the strides outside that dimension shrink with it.
};

// It borrows nothing, so a plan may keep it. To fail is to throw a Failure of NPUKIT_INVALID.
struct Signature {
  // Declines another name or version than the schema's, and an unknown dtype. Fails on the wrong number of operands,
  // or if one is empty, has a negative stride, or is absent but not optional.
  Signature(const kernels::Schema& schema, const npukit_kernel& kernel);

  // Fails unless the operand has these sizes, or is absent.
  void ExpectSizes(size_t operand, const Sizes& sizes) const;
  // Fails unless the operand has this rank.
  const Sizes& SizesOf(size_t operand, size_t rank) const;
  // Fails if a buffer is too small or less aligned than was promised, if an output is not writable, on the wrong number
  // of scalars, or on a length beyond its bound.
  void CheckLaunch(const npukit_kernel_launch& launch, uint64_t workspace_size) const;

  std::vector<Operand> operands;  // By the kernel's OperandIndex.
  size_t output_count;
  uint32_t scalar_count = 0;
  int length_scalar = -1;    // The scalar that gives the size of variable dimensions, if there are any.
  bool allows_tf32 = false;  // NPUKIT_ALLOW_TF32
};

}  // namespace npukit::kit

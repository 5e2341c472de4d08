#pragma once

#include "core/drivers/cuda/compiled_program.h"

namespace npukit::cuda {

// A pointwise program that a named kernel runs itself, such as a copy or an epilogue. It is compiled when it is made.
// Buffer i is reached through map i, and no access has an OFFSET or a PREDICATE.
class PointwisePass {
 public:
  struct Operand {
    std::vector<int64_t> strides;  // None is negative.
    uint64_t alignment;            // Of its address in every launch, in bytes: a power of two.
  };

  // Operands beyond the program's buffers are ignored.
  PointwisePass(const Device& device, const npukit_program& program, const std::vector<int64_t>& sizes,
                const std::vector<Operand>& operands);

  void Launch(Stream& stream, uint64_t launch_id, std::span<const CUdeviceptr> addresses,
              std::span<const npukit_scalar> scalars = {}) const;

 private:
  std::vector<npukit_buffer> buffers_;
  codegen::Binding binding_;
};

}  // namespace npukit::cuda

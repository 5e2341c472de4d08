#pragma once

#include "core/drivers/codegen/program.h"
#include "core/drivers/cuda/stream.h"
#include "core/vm/fixed_vector.h"

namespace npukit::cuda {

// A program, whose kernels are compiled for a device as its layouts need them.
class CompiledProgram : public codegen::Program {
 public:
  CompiledProgram(const Device& device, const npukit_program& program);

  void Launch(Stream& stream, const codegen::Binding& binding, const npukit_kernel_launch& launch) const;
  // Its workspace is the stream's scratch memory, so the caller holds the stream's turn.
  void Launch(Stream& stream, const npukit_launch& launch);

  // Checks nothing. `addresses` has one for each buffer of the program.
  static void Queue(Stream& stream, const codegen::Binding& binding, const npukit_kernel_launch& launch,
                    std::span<const CUdeviceptr> addresses, CUdeviceptr workspace);

 private:
  using Addresses = vm::FixedVector<CUdeviceptr, NPUKIT_MAX_BUFFERS>;

  Addresses AddressesOf(const Stream& stream, const npukit_buffer* buffers) const;

  const Device& device_;
  const uint32_t buffer_count_;
};

codegen::Target TargetFor(int compute_capability, int multiprocessors, int driver_version);

}  // namespace npukit::cuda

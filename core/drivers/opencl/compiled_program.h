#pragma once

#include "core/drivers/codegen/program.h"
#include "core/drivers/opencl/stream.h"

namespace npukit::opencl {

// A program, whose kernels are compiled for a device as its layouts need them.
class CompiledProgram : public codegen::Program {
 public:
  CompiledProgram(const Device& device, const npukit_program& program);

  void Launch(Stream& stream, const codegen::Binding& binding, const npukit_kernel_launch& launch) const;
  // It allocates a workspace if it needs one.
  void Launch(Stream& stream, const npukit_launch& launch);

 private:
  void Submit(Stream& stream, const codegen::Binding& binding, const npukit_kernel_launch& launch,
              const Owned<cl_mem>& workspace) const;

  const Device& device_;
};

}  // namespace npukit::opencl

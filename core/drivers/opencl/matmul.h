#pragma once

#include <array>

#include "core/drivers/kit/kernel_parser.h"
#include "core/drivers/opencl/compiled_program.h"
#include "core/drivers/opencl/gemm.h"

namespace npukit::opencl {

// The named kernel "matmul", by CLBlast. Programs bring it the dtypes and layouts that it lacks, through the workspace.
class Matmul {
 public:
  Matmul(const Device& device, const kit::Parsed<kernels::Matmul>& request);

  void Launch(Stream& stream, const npukit_kernel_launch& launch) const;

  uint64_t workspace_size = 0;

 private:
  using Triple = std::array<int64_t, 3>;

  struct Matrices {
    vm::DType dtype;
    Triple sizes, strides;
  };

  // What CLBlast reads or writes for an operand.
  struct Side {
    Gemm::Matrix ForGemm() const;

    Matrices given, used;
    bool transposed = false;
    std::shared_ptr<CompiledProgram> program;  // If it is set, `used` lies in the workspace, and this converts.
    uint64_t offset = 0, extent = 0;
  };

  Side Arrange(const Matrices& given, bool must_convert);

  vm::DType type_;
  double beta_;
  Matrices bias_{};
  std::array<Side, 3> sides_;  // The result, a and b.
  Gemm gemm_;
  uint64_t scratch_size_;  // The end of the workspace is CLBlast's.
};

}  // namespace npukit::opencl

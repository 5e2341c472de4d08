#pragma once

#include "core/drivers/cuda/matmul/matrices.h"
#include "core/drivers/cuda/pointwise_pass.h"

namespace npukit::cuda::matmul {

// to = epilogue(from), between any layouts and float dtypes. The two may be the same matrices.
class Copy {
 public:
  Copy(const Device& device, const Matrices& to, const Matrices& from, npukit_epilogue epilogue = NPUKIT_EPILOGUE_NONE);

  void Launch(Stream& stream, const npukit_kernel_launch& launch) const;

 private:
  Matrices to_;
  Matrices from_;
  PointwisePass pass_;
};

}  // namespace npukit::cuda::matmul

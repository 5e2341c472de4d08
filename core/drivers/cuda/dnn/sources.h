// The CUDA C++ of attention's own kernels, and their arguments.
#pragma once

#include <string>

#include "core/drivers/cuda/dnn/attention_problem.h"
#include "core/drivers/cuda/dnn/device/arguments.h"

namespace npukit::cuda::dnn {

std::string BesideCudnnSource(vm::DType dtype, vm::DType mask_dtype);

struct DecodeShape {
  vm::DType dtype;
  vm::DType mask_dtype;
  int features;
  int channels;
  int tile_rows;
};

std::string DecodeSource(const DecodeShape& shape);

Heads HeadsAt(CUdeviceptr address, const Sizes& strides);
Heads HeadsIn(const View& view, const Device& device, const npukit_kernel_launch& launch);

}  // namespace npukit::cuda::dnn

// A tensor of a launch: one of its operands, or a part of its workspace.
#pragma once

#include "core/drivers/cuda/memory.h"
#include "core/drivers/kit/signature.h"

namespace npukit::cuda::dnn {

using kit::Sizes;

// In bytes. cuDNN's fast engines need it of every tensor.
inline constexpr uint32_t kTensorAlignment = 16;

int64_t ElementCount(const Sizes& sizes);
Sizes RowMajorStrides(const Sizes& sizes);
Sizes ChannelsLastStrides(const Sizes& sizes);

struct View {
  static constexpr int kWorkspace = -1;

  // Whether it has these strides, in the dimensions whose size is not 1.
  bool LiesAs(const Sizes& other_strides) const;
  bool IsAligned() const { return alignment >= kTensorAlignment; }
  // With a dimension of size 1 inserted.
  View Unsqueezed(size_t dimension) const;
  // With the last two dimensions swapped.
  View Transposed() const;

  npukit_buffer BufferIn(const npukit_kernel_launch& launch) const;
  CUdeviceptr AddressIn(const Device& device, const npukit_kernel_launch& launch) const;

  int operand = kWorkspace;
  uint64_t offset = 0;  // In the workspace.
  uint64_t extent = 0;
  uint32_t alignment = kTensorAlignment;
  vm::DType dtype = NPUKIT_FLOAT32;
  Sizes sizes;
  Sizes strides;
};

View ViewOf(const kit::Signature& signature, int operand);

}  // namespace npukit::cuda::dnn

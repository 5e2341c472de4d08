// What finalized descriptors mean. Reading one refuses shapes that do not agree.
#pragma once

#include <string_view>

#include "core/drivers/cuda/tests/doubles/cudnn/descriptor.h"

namespace npukit::cuda::doubles::cudnn {

struct Tensor {
  explicit Tensor(const Descriptor& descriptor);

  bool operator==(const Tensor&) const = default;
  int64_t ElementSize() const;
  int64_t Count() const;
  int64_t Extent() const;  // In bytes.

  int64_t id;
  cudnnDataType_t type;
  int64_t alignment;
  Integers sizes;
  Integers strides;
  bool is_virtual;
  bool is_by_value;
};

// The tensors of a convolution, whichever of them is its result.
enum ConvolutionRole { kX, kW, kY };

struct Operation {
  explicit Operation(const Descriptor& descriptor);

  bool IsConvolution() const { return name == "convolution"; }
  const Tensor& output() const { return tensors[result]; }

  std::string_view name;        // Such as "matmul", "exp" or "max".
  std::vector<Tensor> tensors;  // The arguments and then the result, or else by ConvolutionRole.
  size_t result = 0;
  Descriptor settings;  // The pointwise, convolution or like descriptor.
};

bool IsOperation(const Descriptor& descriptor);

struct Graph {
  explicit Graph(const Descriptor& descriptor);

  std::vector<Operation> operations;
  std::map<int64_t, Tensor> tensors;
};

}  // namespace npukit::cuda::doubles::cudnn

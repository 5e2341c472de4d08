// Builds one of cuDNN's operation graphs.
#pragma once

#include <optional>

#include "core/drivers/cuda/dnn/descriptor.h"
#include "core/drivers/cuda/dnn/view.h"

namespace npukit::cuda::dnn {

cudnnDataType_t CudnnType(vm::DType dtype);

struct Tensor {
  cudnnBackendDescriptor_t descriptor;
  Sizes sizes;
  Sizes strides;
};

// Operations compute in float32, unless they say otherwise. Each returns its result.
class Graph {
 public:
  // Where a tensor that is not virtual lies. Its number is cuDNN's "unique id".
  struct Binding {
    int64_t number;
    std::optional<View> view;
    float constant = 0;  // If there is no view.
  };

  Tensor InMemory(const View& view);
  Tensor Constant(float value);
  // It exists only inside a fused kernel.
  Tensor Virtual(const Sizes& sizes, cudnnDataType_t type = CUDNN_DATA_FLOAT);

  // The result is by default a virtual one with the sizes of the first argument.
  Tensor Apply(cudnnPointwiseMode_t mode, const std::vector<Tensor>& arguments,
               const std::optional<Tensor>& result = {});
  // Each element's index along a dimension.
  Tensor Index(const Tensor& like, int64_t dimension);
  Tensor IsAtLeast(const Tensor& a, const Tensor& b);
  Tensor Matmul(const Tensor& a, const Tensor& b, const Tensor& result);
  // Over the dimensions in which the result is smaller.
  Tensor Reduce(cudnnReduceTensorOp_t combine, const Tensor& terms, const Tensor& result);
  // Swaps the last two dimensions.
  Tensor Transpose(const Tensor& tensor, cudnnDataType_t type);
  // Ones with this probability, and otherwise zeros. The seed and the offset are int64 tensors in memory.
  Tensor Bernoulli(const Sizes& sizes, double probability, const Tensor& seed, const Tensor& offset);

  // Finalizes a descriptor, and keeps it for as long as the graph.
  cudnnBackendDescriptor_t Keep(Descriptor descriptor);
  void AddOperation(Descriptor operation);

  const std::vector<cudnnBackendDescriptor_t>& operations() const { return operations_; }
  const std::vector<Binding>& bindings() const { return bindings_; }

 private:
  enum class Storage { kMemory, kByValue, kVirtual };

  Tensor NewTensor(Storage storage, cudnnDataType_t type, const Sizes& sizes, const Sizes& strides);
  Tensor AddPointwise(Descriptor function, const std::vector<Tensor>& arguments, const Tensor& result);

  int64_t tensor_count_ = 0;
  std::vector<Descriptor> descriptors_;
  std::vector<cudnnBackendDescriptor_t> operations_;
  std::vector<Binding> bindings_;
};

}  // namespace npukit::cuda::dnn

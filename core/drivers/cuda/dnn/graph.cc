#include "core/drivers/cuda/dnn/graph.h"

#include <algorithm>

namespace npukit::cuda::dnn {
namespace {

Descriptor PointwiseFunction(cudnnPointwiseMode_t mode, cudnnDataType_t precision) {
  Descriptor function(CUDNN_BACKEND_POINTWISE_DESCRIPTOR);
  function.Set(CUDNN_ATTR_POINTWISE_MODE, mode);
  function.Set(CUDNN_ATTR_POINTWISE_MATH_PREC, precision);
  return function;
}

}  // namespace

cudnnDataType_t CudnnType(vm::DType dtype) {
  switch (dtype) {
    case NPUKIT_FLOAT16: return CUDNN_DATA_HALF;
    case NPUKIT_BFLOAT16: return CUDNN_DATA_BFLOAT16;
    case NPUKIT_FLOAT32: return CUDNN_DATA_FLOAT;
    case NPUKIT_FLOAT64: return CUDNN_DATA_DOUBLE;
    case NPUKIT_INT64: return CUDNN_DATA_INT64;
    default: throw Failure(NPUKIT_DECLINED, "cuDNN lacks the dtype " + std::string(vm::kDTypes[dtype].name));
  }
}

Tensor Graph::InMemory(const View& view) {
  Tensor tensor = NewTensor(Storage::kMemory, CudnnType(view.dtype), view.sizes, view.strides);
  bindings_.push_back({.number = tensor_count_, .view = view});
  return tensor;
}

Tensor Graph::Constant(float value) {
  const Sizes ones = {1, 1, 1, 1};
  Tensor tensor = NewTensor(Storage::kByValue, CUDNN_DATA_FLOAT, ones, ones);
  bindings_.push_back({.number = tensor_count_, .view = std::nullopt, .constant = value});
  return tensor;
}

Tensor Graph::Virtual(const Sizes& sizes, cudnnDataType_t type) {
  return NewTensor(Storage::kVirtual, type, sizes, RowMajorStrides(sizes));
}

Tensor Graph::Apply(cudnnPointwiseMode_t mode, const std::vector<Tensor>& arguments,
                    const std::optional<Tensor>& result) {
  return AddPointwise(PointwiseFunction(mode, CUDNN_DATA_FLOAT), arguments,
                      result ? *result : Virtual(arguments[0].sizes));
}

Tensor Graph::Index(const Tensor& like, int64_t dimension) {
  Descriptor function = PointwiseFunction(CUDNN_POINTWISE_GEN_INDEX, CUDNN_DATA_FLOAT);
  function.Set(CUDNN_ATTR_POINTWISE_AXIS, dimension);
  return AddPointwise(std::move(function), {like}, Virtual(like.sizes, CUDNN_DATA_INT32));
}

Tensor Graph::IsAtLeast(const Tensor& a, const Tensor& b) {
  return AddPointwise(PointwiseFunction(CUDNN_POINTWISE_CMP_GE, CUDNN_DATA_BOOLEAN), {a, b},
                      Virtual(a.sizes, CUDNN_DATA_BOOLEAN));
}

Tensor Graph::Matmul(const Tensor& a, const Tensor& b, const Tensor& result) {
  Descriptor product(CUDNN_BACKEND_MATMUL_DESCRIPTOR);
  product.Set(CUDNN_ATTR_MATMUL_COMP_TYPE, CUDNN_DATA_FLOAT);

  Descriptor operation(CUDNN_BACKEND_OPERATION_MATMUL_DESCRIPTOR);
  operation.Set(CUDNN_ATTR_OPERATION_MATMUL_DESC, Keep(std::move(product)));
  operation.Set(CUDNN_ATTR_OPERATION_MATMUL_ADESC, a.descriptor);
  operation.Set(CUDNN_ATTR_OPERATION_MATMUL_BDESC, b.descriptor);
  operation.Set(CUDNN_ATTR_OPERATION_MATMUL_CDESC, result.descriptor);
  AddOperation(std::move(operation));
  return result;
}

Tensor Graph::Reduce(cudnnReduceTensorOp_t combine, const Tensor& terms, const Tensor& result) {
  Descriptor reduction(CUDNN_BACKEND_REDUCTION_DESCRIPTOR);
  reduction.Set(CUDNN_ATTR_REDUCTION_COMP_TYPE, CUDNN_DATA_FLOAT);
  reduction.Set(CUDNN_ATTR_REDUCTION_OPERATOR, combine);

  Descriptor operation(CUDNN_BACKEND_OPERATION_REDUCTION_DESCRIPTOR);
  operation.Set(CUDNN_ATTR_OPERATION_REDUCTION_DESC, Keep(std::move(reduction)));
  operation.Set(CUDNN_ATTR_OPERATION_REDUCTION_XDESC, terms.descriptor);
  operation.Set(CUDNN_ATTR_OPERATION_REDUCTION_YDESC, result.descriptor);
  AddOperation(std::move(operation));
  return result;
}

Tensor Graph::Transpose(const Tensor& tensor, cudnnDataType_t type) {
  Sizes sizes = tensor.sizes;
  Sizes strides = tensor.strides;
  std::reverse(sizes.end() - 2, sizes.end());
  std::reverse(strides.end() - 2, strides.end());
  Tensor result = NewTensor(Storage::kVirtual, type, sizes, strides);

  Descriptor operation(CUDNN_BACKEND_OPERATION_RESHAPE_DESCRIPTOR);
  operation.Set(CUDNN_ATTR_OPERATION_RESHAPE_XDESC, tensor.descriptor);
  operation.Set(CUDNN_ATTR_OPERATION_RESHAPE_YDESC, result.descriptor);
  AddOperation(std::move(operation));
  return result;
}

Tensor Graph::Bernoulli(const Sizes& sizes, double probability, const Tensor& seed, const Tensor& offset) {
  Descriptor distribution(CUDNN_BACKEND_RNG_DESCRIPTOR);
  distribution.Set(CUDNN_ATTR_RNG_DISTRIBUTION, CUDNN_RNG_DISTRIBUTION_BERNOULLI);
  distribution.Set(CUDNN_ATTR_RNG_BERNOULLI_DIST_PROBABILITY, probability);

  Tensor result = Virtual(sizes);
  Descriptor operation(CUDNN_BACKEND_OPERATION_RNG_DESCRIPTOR);
  operation.Set(CUDNN_ATTR_OPERATION_RNG_DESC, Keep(std::move(distribution)));
  operation.Set(CUDNN_ATTR_OPERATION_RNG_SEED, seed.descriptor);
  operation.Set(CUDNN_ATTR_OPERATION_RNG_OFFSET_DESC, offset.descriptor);
  operation.Set(CUDNN_ATTR_OPERATION_RNG_YDESC, result.descriptor);
  AddOperation(std::move(operation));
  return result;
}

cudnnBackendDescriptor_t Graph::Keep(Descriptor descriptor) {
  descriptor.Finalize();
  return descriptors_.emplace_back(std::move(descriptor)).get();
}

void Graph::AddOperation(Descriptor operation) { operations_.push_back(Keep(std::move(operation))); }

Tensor Graph::NewTensor(Storage storage, cudnnDataType_t type, const Sizes& sizes, const Sizes& strides) {
  ++tensor_count_;
  Descriptor tensor(CUDNN_BACKEND_TENSOR_DESCRIPTOR);
  tensor.Set(CUDNN_ATTR_TENSOR_UNIQUE_ID, tensor_count_);
  tensor.Set(CUDNN_ATTR_TENSOR_DATA_TYPE, type);
  tensor.Set(CUDNN_ATTR_TENSOR_DIMENSIONS, sizes);
  tensor.Set(CUDNN_ATTR_TENSOR_STRIDES, strides);
  tensor.Set(CUDNN_ATTR_TENSOR_BYTE_ALIGNMENT, int64_t{kTensorAlignment});
  if (storage == Storage::kVirtual) {
    tensor.Set(CUDNN_ATTR_TENSOR_IS_VIRTUAL, true);
  }
  if (storage == Storage::kByValue) {
    tensor.Set(CUDNN_ATTR_TENSOR_IS_BY_VALUE, true);
  }
  return {Keep(std::move(tensor)), sizes, strides};
}

Tensor Graph::AddPointwise(Descriptor function, const std::vector<Tensor>& arguments, const Tensor& result) {
  constexpr cudnnBackendAttributeName_t kPorts[] = {
      CUDNN_ATTR_OPERATION_POINTWISE_XDESC, CUDNN_ATTR_OPERATION_POINTWISE_BDESC, CUDNN_ATTR_OPERATION_POINTWISE_TDESC};
  Descriptor operation(CUDNN_BACKEND_OPERATION_POINTWISE_DESCRIPTOR);
  operation.Set(CUDNN_ATTR_OPERATION_POINTWISE_PW_DESCRIPTOR, Keep(std::move(function)));
  for (size_t i = 0; i < arguments.size(); ++i) {
    operation.Set(kPorts[i], arguments[i].descriptor);
  }
  operation.Set(CUDNN_ATTR_OPERATION_POINTWISE_YDESC, result.descriptor);
  operation.Set(CUDNN_ATTR_OPERATION_POINTWISE_ALPHA1, 1.0F);
  operation.Set(CUDNN_ATTR_OPERATION_POINTWISE_ALPHA2, 1.0F);
  AddOperation(std::move(operation));
  return result;
}

}  // namespace npukit::cuda::dnn

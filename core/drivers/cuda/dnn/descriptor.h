// cuDNN's backend descriptors, with each attribute's type taken from the C++ type of its values.
#pragma once

#include <memory>
#include <vector>

#include "core/drivers/cuda/dnn/api.h"

namespace npukit::cuda::dnn {

class Descriptor {
 public:
  explicit Descriptor(cudnnBackendDescriptorType_t type);

  template <class Value>
  void Set(cudnnBackendAttributeName_t name, Value value) {
    SetValues(name, AttributeType(Value{}), 1, &value);
  }
  template <class Value>
  void Set(cudnnBackendAttributeName_t name, const std::vector<Value>& values) {
    SetValues(name, AttributeType(Value{}), int64_t(values.size()), values.data());
  }
  // For the device's addresses, since a descriptor is a void pointer too.
  void SetPointers(cudnnBackendAttributeName_t name, std::span<void* const> pointers);

  void Finalize();

  // At most `most` values.
  template <class Value>
  std::vector<Value> Get(cudnnBackendAttributeName_t name, int64_t most) const {
    std::vector<Value> values(most);
    values.resize(GetValues(name, AttributeType(Value{}), most, values.data()));
    return values;
  }
  // An attribute that holds at most `most` descriptors of this type.
  std::vector<Descriptor> GetDescriptors(cudnnBackendAttributeName_t name, cudnnBackendDescriptorType_t type,
                                         int64_t most) const;
  int64_t CountDescriptors(cudnnBackendAttributeName_t name) const;

  cudnnBackendDescriptor_t get() const { return descriptor_.get(); }

 private:
  struct Destroy {
    void operator()(cudnnBackendDescriptor_t descriptor) const;
  };

  // clang-format off
  static auto AttributeType(bool) { return CUDNN_TYPE_BOOLEAN; }
  static auto AttributeType(int64_t) { return CUDNN_TYPE_INT64; }
  static auto AttributeType(float) { return CUDNN_TYPE_FLOAT; }
  static auto AttributeType(double) { return CUDNN_TYPE_DOUBLE; }
  static auto AttributeType(cudnnHandle_t) { return CUDNN_TYPE_HANDLE; }
  static auto AttributeType(cudnnBackendDescriptor_t) { return CUDNN_TYPE_BACKEND_DESCRIPTOR; }
  static auto AttributeType(cudnnDataType_t) { return CUDNN_TYPE_DATA_TYPE; }
  static auto AttributeType(cudnnConvolutionMode_t) { return CUDNN_TYPE_CONVOLUTION_MODE; }
  static auto AttributeType(cudnnPointwiseMode_t) { return CUDNN_TYPE_POINTWISE_MODE; }
  static auto AttributeType(cudnnReduceTensorOp_t) { return CUDNN_TYPE_REDUCTION_OPERATOR_TYPE; }
  static auto AttributeType(cudnnRngDistribution_t) { return CUDNN_TYPE_RNG_DISTRIBUTION; }
  static auto AttributeType(cudnnBackendHeurMode_t) { return CUDNN_TYPE_HEUR_MODE; }
  static auto AttributeType(cudnnBackendNumericalNote_t) { return CUDNN_TYPE_NUMERICAL_NOTE; }
  // clang-format on

  void SetValues(cudnnBackendAttributeName_t name, cudnnBackendAttributeType_t type, int64_t count, const void* values);
  int64_t GetValues(cudnnBackendAttributeName_t name, cudnnBackendAttributeType_t type, int64_t most,
                    void* values) const;

  std::unique_ptr<void, Destroy> descriptor_;
};

}  // namespace npukit::cuda::dnn

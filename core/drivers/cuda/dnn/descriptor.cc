#include "core/drivers/cuda/dnn/descriptor.h"

#include <algorithm>

namespace npukit::cuda::dnn {

Descriptor::Descriptor(cudnnBackendDescriptorType_t type) {
  cudnnBackendDescriptor_t created = nullptr;
  CheckCudnn(LoadedCudnn().BackendCreateDescriptor(type, &created), "create a descriptor");
  descriptor_.reset(created);
}

void Descriptor::Destroy::operator()(cudnnBackendDescriptor_t descriptor) const {
  LoadedCudnn().BackendDestroyDescriptor(descriptor);
}

void Descriptor::SetPointers(cudnnBackendAttributeName_t name, std::span<void* const> pointers) {
  SetValues(name, CUDNN_TYPE_VOID_PTR, int64_t(pointers.size()), pointers.data());
}

void Descriptor::Finalize() { CheckCudnn(LoadedCudnn().BackendFinalize(get()), "finalize a descriptor"); }

std::vector<Descriptor> Descriptor::GetDescriptors(cudnnBackendAttributeName_t name, cudnnBackendDescriptorType_t type,
                                                   int64_t most) const {
  // cuDNN fills in descriptors that its caller has made.
  std::vector<Descriptor> descriptors;
  std::vector<cudnnBackendDescriptor_t> targets(most);
  for (cudnnBackendDescriptor_t& target : targets) {
    target = descriptors.emplace_back(type).get();
  }
  if (most > 0) {
    const int64_t count = GetValues(name, CUDNN_TYPE_BACKEND_DESCRIPTOR, most, targets.data());
    descriptors.erase(descriptors.begin() + count, descriptors.end());
  }
  return descriptors;
}

int64_t Descriptor::CountDescriptors(cudnnBackendAttributeName_t name) const {
  int64_t count = 0;
  CheckCudnn(LoadedCudnn().BackendGetAttribute(get(), name, CUDNN_TYPE_BACKEND_DESCRIPTOR, 0, &count, nullptr),
             "count an attribute's values");
  return count;
}

void Descriptor::SetValues(cudnnBackendAttributeName_t name, cudnnBackendAttributeType_t type, int64_t count,
                           const void* values) {
  CheckCudnn(LoadedCudnn().BackendSetAttribute(get(), name, type, count, values), "set an attribute");
}

int64_t Descriptor::GetValues(cudnnBackendAttributeName_t name, cudnnBackendAttributeType_t type, int64_t most,
                              void* values) const {
  int64_t count = 0;
  CheckCudnn(LoadedCudnn().BackendGetAttribute(get(), name, type, most, &count, values), "give an attribute");
  return std::min(count, most);
}

}  // namespace npukit::cuda::dnn

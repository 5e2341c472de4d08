#include "core/drivers/cuda/dnn/view.h"

#include <algorithm>
#include <functional>
#include <numeric>

namespace npukit::cuda::dnn {

int64_t ElementCount(const Sizes& sizes) {
  return std::reduce(sizes.begin(), sizes.end(), int64_t{1}, std::multiplies());
}

Sizes RowMajorStrides(const Sizes& sizes) {
  Sizes strides(sizes.size());
  std::exclusive_scan(sizes.rbegin(), sizes.rend(), strides.rbegin(), int64_t{1}, std::multiplies());
  return strides;
}

Sizes ChannelsLastStrides(const Sizes& sizes) {
  Sizes in_memory = sizes;
  std::rotate(in_memory.begin() + 1, in_memory.begin() + 2, in_memory.end());
  Sizes strides = RowMajorStrides(in_memory);
  std::rotate(strides.begin() + 1, strides.end() - 1, strides.end());
  return strides;
}

bool View::LiesAs(const Sizes& other_strides) const {
  for (size_t d = 0; d < sizes.size(); ++d) {
    if (sizes[d] != 1 && strides[d] != other_strides[d]) {
      return false;
    }
  }
  return true;
}

View View::Unsqueezed(size_t dimension) const {
  View view = *this;
  view.sizes.insert(view.sizes.begin() + dimension, 1);
  view.strides.insert(view.strides.begin() + dimension, 1);
  return view;
}

View View::Transposed() const {
  View view = *this;
  std::reverse(view.sizes.end() - 2, view.sizes.end());
  std::reverse(view.strides.end() - 2, view.strides.end());
  return view;
}

npukit_buffer View::BufferIn(const npukit_kernel_launch& launch) const {
  npukit_buffer buffer = operand == kWorkspace ? launch.workspace : launch.buffers[operand];
  buffer.offset += offset;
  buffer.extent = extent;
  return buffer;
}

CUdeviceptr View::AddressIn(const Device& device, const npukit_kernel_launch& launch) const {
  return AddressOf(device, BufferIn(launch));
}

View ViewOf(const kit::Signature& signature, int operand) {
  const kit::Operand& given = signature.operands[operand];
  return {.operand = operand,
          .extent = given.Extent(),
          .alignment = given.alignment,
          .dtype = given.dtype,
          .sizes = given.sizes,
          .strides = given.strides};
}

}  // namespace npukit::cuda::dnn

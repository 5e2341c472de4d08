// A plan that is a list of steps: a graph of cuDNN's, and the small kernels before and after it.
#pragma once

#include <functional>

#include "core/drivers/cuda/dnn/view.h"
#include "core/drivers/cuda/plan.h"

namespace npukit::cuda::dnn {

using Step = std::function<void(Stream&, const npukit_kernel_launch&)>;

class Sequence final : public Plan {
 public:
  Sequence(const Device& device, kit::Signature signature) : device(device), signature(std::move(signature)) {}

  // A part of the workspace. The strides leave no gap.
  View Reserve(vm::DType dtype, const Sizes& sizes, const Sizes& strides);
  View Reserve(vm::DType dtype, const Sizes& sizes) { return Reserve(dtype, sizes, RowMajorStrides(sizes)); }

  // The view itself if it has these strides and is aligned, or else a part of the workspace that does.
  View Place(const View& view, const Sizes& strides);
  // Adds a copy, with a cast if the dtypes differ, unless the two are the same memory.
  void Copy(const View& target, const View& source);

  void Add(Step step) { steps_.push_back(std::move(step)); }

  void Launch(Stream& stream, const npukit_kernel_launch& launch) const override;

  const Device& device;
  const kit::Signature signature;

 private:
  std::vector<Step> steps_;
};

}  // namespace npukit::cuda::dnn

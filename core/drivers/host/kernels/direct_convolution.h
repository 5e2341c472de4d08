// Convolution and its gradients, for any groups, strides, dilation, layout and float dtype. See planes.h.
#pragma once

#include "core/drivers/host/kernels/plan.h"

namespace npukit::host {

enum class ConvolutionDirection { kForward, kBackwardInput, kBackwardWeight };

// The operands by their roles in the forward pass, whichever of them is computed.
template <class T>
struct ConvolutionOperands {
  T output;
  T input;
  T weight;
  T bias;
};

struct ConvolutionShape {
  ConvolutionOperands<Operand> operands;
  Sizes stride;
  Sizes padding;
  Sizes dilation;
  int64_t groups;
};

// The step from each place of an image to the next, or 0 if there is no such number.
int64_t PlaceStride(const Operand& images);

// Its results do not depend on the number of threads.
class DirectConvolution {
 public:
  // Declines sizes that do not agree.
  static std::unique_ptr<DirectConvolution> Make(ConvolutionDirection direction, const ConvolutionShape& shape);

  virtual ~DirectConvolution() = default;
  virtual void Run(Pool& pool, const ConvolutionOperands<std::byte*>& data, std::byte* workspace) const = 0;

  uint64_t workspace_size() const { return workspace_size_; }

 protected:
  // Returns an offset into the workspace.
  uint64_t Reserve(uint64_t size);

 private:
  uint64_t workspace_size_ = 0;
};

}  // namespace npukit::host

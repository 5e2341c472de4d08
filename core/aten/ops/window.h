// A window that slides over the last dimensions of a tensor, as in convolution and pooling.
#pragma once

#include "core/aten/launch/kernel.h"

namespace npukit::aten {

struct Window {
  // A list of one number holds for every dimension. An empty stride is the window's size.
  Window(int rank, IntArrayRef size, IntArrayRef stride, IntArrayRef padding, IntArrayRef dilation = {1})
      : rank(rank),
        size(Each(size)),
        stride(Each(stride.empty() ? size : stride)),
        padding(Each(padding)),
        dilation(Each(dilation)) {}

  // The input's position along `d`, given the kernel's first axis of outputs and its first axis within the window.
  Affine Position(const Kernel& k, int d, int outputs, int offsets) const {
    return k.axis(outputs + d) * stride[d] + k.axis(offsets + d) * dilation[d] - padding[d];
  }

  // Appends the input's positions to `at`. Returns whether they miss the padding, or nothing if they always do.
  Value Locate(Kernel& k, IntArrayRef input, IntArrayRef output, int outputs, int offsets, Subscripts& at) const {
    Value inside;
    for (int d = 0; d < rank; ++d) {
      const int64_t length = input.end()[d - rank];
      at.push_back(Position(k, d, outputs, offsets));
      if (padding[d] == 0 && (output.end()[d - rank] - 1) * stride[d] + (size[d] - 1) * dilation[d] < length) continue;
      const Value here = k.Inside(at.back().affine, length);
      inside = inside ? inside & here : here;
    }
    return inside;
  }

  const int rank;
  const at::DimVector size, stride, padding, dilation;

 private:
  at::DimVector Each(IntArrayRef values) const {
    return values.size() == 1 ? at::DimVector(rank, values[0]) : at::DimVector(values);
  }
};

}  // namespace npukit::aten

// Padding by reflection and by replication. `padding` has two numbers for each dimension, the last dimension first.
#include "core/aten/ops/resampling.h"

namespace npukit::aten {
namespace {

Taps Source(IntArrayRef padding, bool reflects) {
  return [=](int d, int64_t from, int64_t, int64_t output) -> std::vector<Tap> {
    const int64_t position = output - padding.end()[-2 * d - 2], last = from - 1;
    return {{reflects ? last - std::abs(last - std::abs(position)) : std::clamp<int64_t>(position, 0, last)}};
  };
}

}  // namespace

void ReflectionPad(const Tensor& self, IntArrayRef padding, const Tensor& out) {
  Resample(self, padding.size() / 2, Source(padding, true), out);
}

void ReplicationPad(const Tensor& self, IntArrayRef padding, const Tensor& out) {
  Resample(self, padding.size() / 2, Source(padding, false), out);
}

void ReflectionPadBackward(const Tensor& grad, const Tensor&, IntArrayRef padding, const Tensor& grad_input) {
  ResampleBackward(grad, padding.size() / 2, Source(padding, true), grad_input);
}

void ReplicationPadBackward(const Tensor& grad, const Tensor&, IntArrayRef padding, const Tensor& grad_input) {
  ResampleBackward(grad, padding.size() / 2, Source(padding, false), grad_input);
}

// The ranks that torch has no meta() for.

Tensor ReflectionPad(const Tensor& self, IntArrayRef padding) {
  TORCH_CHECK(padding.size() == 4, "padding size is expected to be 4, but got: ", padding.size());
  CheckPlanes(self, 2);
  at::DimVector sizes;
  for (int d = 0; d < 2; ++d) {
    const int64_t length = self.size(d - 2), before = padding[2 - 2 * d], after = padding[3 - 2 * d];
    TORCH_CHECK(std::max(before, after) < length,
                "Padding size should be less than the corresponding input dimension, but got: padding (", before, ", ",
                after, ") at dimension ", self.dim() - 2 + d, " of input ", self.sizes());
    sizes.push_back(length + before + after);
    TORCH_CHECK(sizes.back() >= 1, "input ", self.sizes(), " is too small for the padding ", padding);
  }
  const Tensor out = NewSpatial(self, sizes);
  ReflectionPad(self, padding, out);
  return out;
}

Tensor ReflectionPadBackward(const Tensor& grad, const Tensor& self, IntArrayRef padding) {
  const Tensor grad_input = NewSpatial(self, self.sizes().slice(self.dim() - padding.size() / 2));
  ReflectionPadBackward(grad, self, padding, grad_input);
  return grad_input;
}

Tensor ReplicationPadBackward(const Tensor& grad, const Tensor& self, IntArrayRef padding) {
  const Tensor grad_input = NewSpatial(self, self.sizes().slice(self.dim() - padding.size() / 2));
  ReplicationPadBackward(grad, self, padding, grad_input);
  return grad_input;
}

}  // namespace npukit::aten

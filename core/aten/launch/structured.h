// Runs torch's own meta() functions, so that shapes, dtypes, strides and errors are the CPU's.
#pragma once

#include <ATen/TensorIterator.h>

#include "core/aten/device/bridge.h"
#include "core/aten/torch_compat.h"

namespace npukit::aten {

using TensorRefs = std::initializer_list<std::reference_wrapper<const Tensor>>;

// The results of one call: new tensors, the `out` arguments, or `self`.
class Outputs {
 public:
  enum Kind { kNew, kOut, kInPlace };

  Outputs() = default;
  Outputs(Kind kind, TensorRefs given);

  // Makes, resizes or checks a result. Empty strides leave the choice to `options`.
  const Tensor& Set(int64_t i, IntArrayRef sizes, IntArrayRef strides, const at::TensorOptions& options);
  const Tensor& operator[](int64_t i) const { return given_[i] ? *given_[i] : made_[i]; }
  bool are_new() const { return kind_ == kNew; }
  Tensor Take(int64_t i) { return std::move(made_[i]); }

 private:
  static constexpr int kMost = 4;

  Kind kind_ = kNew;
  const Tensor* given_[kMost] = {};
  Tensor made_[kMost];
};

template <class Meta>
struct Structured final : Meta {
  explicit Structured(Outputs& outputs) : outputs(outputs) {}

  // Programs write any strides, so an `out` never needs a stand-in.
  void set_output_strided(int64_t i, IntArrayRef sizes, IntArrayRef strides,
                          at::TensorOptions options NPUKIT_DIM_NAMES_PARAMETER) override {
    set_output_raw_strided(i, sizes, strides, options NPUKIT_DIM_NAMES_ARGUMENT);
  }

  void set_output_raw_strided(int64_t i, IntArrayRef sizes, IntArrayRef strides,
                              at::TensorOptions options NPUKIT_DIM_NAMES_PARAMETER) override {
    outputs.Set(i, sizes, strides, options);
    if constexpr (std::is_base_of_v<at::TensorIteratorBase, Meta>)
      Meta::set_output_raw_strided(i, sizes, strides, options NPUKIT_DIM_NAMES_ARGUMENT);
  }

  const Tensor& maybe_get_output(int64_t i) override { return outputs[i]; }

  Outputs& outputs;
};

}  // namespace npukit::aten

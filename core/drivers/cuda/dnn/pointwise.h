// A step that computes each element of a view from those of others, as a program of the driver's own generator.
#pragma once

#include "core/drivers/cuda/dnn/sequence.h"
#include "core/vm/builder.h"

namespace npukit::cuda::dnn {

class Pointwise {
 public:
  // The view has the target's rank. It is broadcast where its size is 1.
  vm::Value Load(const View& view);
  // Ends the program, and compiles it.
  Step Store(const Device& device, const View& target, vm::Value value);

 private:
  vm::Access Add(const View& view);

  vm::Builder builder_;
  std::vector<View> views_;
};

}  // namespace npukit::cuda::dnn

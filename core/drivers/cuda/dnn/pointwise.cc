#include "core/drivers/cuda/dnn/pointwise.h"

#include "core/drivers/cuda/pointwise_pass.h"

namespace npukit::cuda::dnn {

vm::Value Pointwise::Load(const View& view) { return builder_.Load(Add(view)); }

Step Pointwise::Store(const Device& device, const View& target, vm::Value value) {
  builder_.Store(Add(target), value);
  std::vector<PointwisePass::Operand> operands;
  for (const View& view : views_) {
    Sizes strides = view.strides;
    for (size_t d = 0; d < strides.size(); ++d) {
      strides[d] = view.sizes[d] == 1 ? 0 : strides[d];
    }
    operands.push_back({strides, view.alignment});
  }
  npukit_program program = builder_.program();
  program.name = "beside_cudnn";
  const auto pass = std::make_shared<const PointwisePass>(device, program, target.sizes, operands);
  return [pass, views = views_](Stream& stream, const npukit_kernel_launch& launch) {
    vm::FixedVector<CUdeviceptr, NPUKIT_MAX_BUFFERS> addresses;
    for (const View& view : views) {
      addresses.push_back(view.AddressIn(stream.device, launch));
    }
    pass->Launch(stream, launch.id, {addresses.data(), addresses.size()});
  };
}

vm::Access Pointwise::Add(const View& view) {
  const int slot = int(views_.size());
  views_.push_back(view);
  return {.buffer = slot, .map = slot, .dtype = view.dtype};
}

}  // namespace npukit::cuda::dnn

#include "core/aten/launch/named_kernel.h"

namespace npukit::aten {

Shaped::Shaped(const Tensor& whole) : tensor(whole) {
  if (whole.defined()) sizes = whole.sizes(), strides = whole.strides();
}

NamedKernel& NamedKernel::Integers(const char* name, IntArrayRef values) {
  attributes_.push_back({name, values.size(), values_.end()});
  for (const int64_t value : values) values_.push_back({.i = value});
  return *this;
}

NamedKernel& NamedKernel::Real(const char* name, double value) {
  attributes_.push_back({name, 1, &values_.push_back({.f64 = value})});
  return *this;
}

bool NamedKernel::TryLaunch(std::initializer_list<Shaped> outputs, std::initializer_list<Shaped> inputs,
                            std::span<const vm::Scalar> scalars) {
  constexpr size_t kMostOperands = 16;
  runtime::Device& device = DeviceOf(outputs.begin()->tensor.get_device());
  vm::FixedVector<npukit_operand, kMostOperands> operands;
  vm::FixedVector<npukit_buffer, kMostOperands> buffers;
  for (const auto& [group, access] : {std::pair{outputs, NPUKIT_WRITE}, {inputs, NPUKIT_READ}}) {
    for (const auto& [tensor, sizes, strides] : group) {
      if (!tensor.defined()) {
        operands.push_back({0, -1, nullptr, nullptr});
        buffers.push_back({});
      } else if (tensor.numel() == 0) {
        return false;
      } else {
        operands.push_back({DTypeOf(tensor.scalar_type()), int32_t(sizes.size()), sizes.data(), strides.data()});
        buffers.push_back(BufferOf(tensor, device, access));
      }
    }
  }
  const auto plan = device.launcher.Prepare({sizeof(npukit_kernel), 1, name_, uint32_t(operands.size()),
                                             uint32_t(attributes_.size()), operands.data(), attributes_.data()});
  if (!plan) return false;
  if (plan->traits.nondeterministic) ReportNondeterministic();
  device.launcher.Launch(device.current_stream(), OpScope::current(), plan, {buffers.data(), buffers.size()}, scalars);
  return true;
}

}  // namespace npukit::aten

#include "core/drivers/cuda/dnn/sequence.h"

#include "core/drivers/cuda/dnn/pointwise.h"

namespace npukit::cuda::dnn {

View Sequence::Reserve(vm::DType dtype, const Sizes& sizes, const Sizes& strides) {
  const uint64_t offset = (workspace_size + kAlignment - 1) / kAlignment * kAlignment;
  const uint64_t extent = ElementCount(sizes) * vm::SizeOf(dtype);
  workspace_size = offset + extent;
  return {.offset = offset, .extent = extent, .dtype = dtype, .sizes = sizes, .strides = strides};
}

View Sequence::Place(const View& view, const Sizes& strides) {
  if (!view.IsAligned() || !view.LiesAs(strides)) {
    return Reserve(view.dtype, view.sizes, strides);
  }
  // cuDNN tells layouts apart by every stride, also where the size is 1.
  View placed = view;
  placed.strides = strides;
  return placed;
}

void Sequence::Copy(const View& target, const View& source) {
  if (target.operand != source.operand || target.offset != source.offset) {
    Pointwise copy;
    Add(copy.Store(device, target, copy.Load(source)));
  }
}

void Sequence::Launch(Stream& stream, const npukit_kernel_launch& launch) const {
  // A bad buffer must fail the launch before any step is queued.
  signature.CheckLaunch(launch, workspace_size);
  for (const npukit_buffer& buffer : std::span(launch.buffers, signature.operands.size())) {
    AddressOf(device, buffer);
  }
  AddressOf(device, launch.workspace);

  for (const Step& step : steps_) {
    step(stream, launch);
  }
}

}  // namespace npukit::cuda::dnn

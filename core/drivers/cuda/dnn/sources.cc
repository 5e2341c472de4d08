#include "core/drivers/cuda/dnn/sources.h"

#include <algorithm>
#include <bit>

namespace npukit::cuda::dnn {
namespace {

constexpr const char* kCommonText =
#include "core/drivers/cuda/dnn/common_text.inc"
    ;

constexpr const char* kBesideCudnnText =
#include "core/drivers/cuda/dnn/beside_cudnn_text.inc"
    ;

constexpr const char* kDecodeText =
#include "core/drivers/cuda/dnn/decode_text.inc"
    ;

// Fewer would leave many teams' results to merge.
constexpr unsigned kFewestLanes = 4;

std::string DefineElements(vm::DType dtype, vm::DType mask_dtype) {
  return std::string(kCommonText) + "using Element = " + std::string(vm::kDTypes[dtype].name) +
         ";\nusing MaskElement = " + std::string(vm::kDTypes[mask_dtype].name) + ";\n";
}

std::string Define(const std::string& name, int value) {
  return "constexpr int " + name + " = " + std::to_string(value) + ";\n";
}

}  // namespace

std::string BesideCudnnSource(vm::DType dtype, vm::DType mask_dtype) {
  return DefineElements(dtype, mask_dtype) + kBesideCudnnText;
}

std::string DecodeSource(const DecodeShape& shape) {
  const unsigned chunks = std::max(shape.features, shape.channels) / kDecodeWidth;
  const int lanes = int(std::max(std::bit_ceil(chunks), kFewestLanes));
  return DefineElements(shape.dtype, shape.mask_dtype) + Define("kFeatures", shape.features) +
         Define("kChannels", shape.channels) + Define("kTileRows", shape.tile_rows) + Define("kLanes", lanes) +
         kDecodeText;
}

Heads HeadsAt(CUdeviceptr address, const Sizes& strides) {
  return {reinterpret_cast<void*>(address), {strides[0], strides[1], strides[2], strides[3]}};
}

Heads HeadsIn(const View& view, const Device& device, const npukit_kernel_launch& launch) {
  return HeadsAt(view.AddressIn(device, launch), view.strides);
}

}  // namespace npukit::cuda::dnn

// The limits are those that cudnn-frontend and PyTorch observe.
#include "core/drivers/cuda/dnn/attention_limits.h"

#include <cmath>

#include "core/drivers/cuda/dnn/api.h"

namespace npukit::cuda::dnn {
namespace {

constexpr int64_t kLargestGridSize = 65535;

bool HasHeadSizes(const Device& device, size_t version, const AttentionProblem& problem) {
  const int64_t widest = std::max(problem.features, problem.channels);
  if (widest <= 128) {
    return true;
  }
  if (version < 91300) {
    return false;
  }
  if (device.compute_capability == 90) {
    return widest <= 256;
  }
  return device.compute_capability / 10 == 10 && problem.features == 192 && problem.channels == 128;
}

}  // namespace

void DeclineBeyondCudnn(const Device& device, const AttentionProblem& problem) {
  DeclineUnless(vm::SizeOf(problem.dtype()) == 2, "cuDNN's attention takes only float16 and bfloat16");
  DeclineUnless(device.compute_capability >= 80, "cuDNN's attention needs compute capability 8.0");
  DeclineUnless(problem.features % 8 == 0 && problem.channels % 8 == 0, "the head sizes must be multiples of 8");
  DeclineUnless(problem.keys > 1, "cuDNN's attention needs more than one key");
  DeclineUnless(problem.batches <= kLargestGridSize && problem.heads <= kLargestGridSize,
                "cuDNN's attention takes at most 65535 batches and heads");
  DeclineUnless(problem.batches * problem.heads * std::max(problem.queries, problem.keys) <= INT32_MAX,
                "there are too many queries or keys");
  // A fused kernel may scale the scores after it has masked them and found the greatest.
  DeclineUnless(problem.scale > 0 && std::isfinite(problem.scale), "the scale must be positive");

  const size_t version = LoadedCudnn().GetVersion();
  DeclineUnless(version >= 91002, "attention needs cuDNN 9.10.2 or later");
  DeclineUnless(HasHeadSizes(device, version, problem), "the head size is too large for this GPU and this cuDNN");
  if (problem.dropout > 0) {
    DeclineUnless(problem.dropout < 1, "cuDNN cannot drop every weight");
    DeclineUnless(problem.queries > 1, "cuDNN has no dropout for one query");
    DeclineUnless(version < 91100 || version >= 91400, "attention's dropout is broken in cuDNN 9.11 to 9.13");
  }
  DeclineUnless(!problem.is_backward() || problem.keys % 128 == 0 || version > 91500,
                "attention's gradients need cuDNN 9.15.1 or later, unless the keys are a multiple of 128");
  // In both cases cuDNN leaves its padding unmasked, which gives NaN in a row whose scores are all very negative.
  const bool ends_in_half_tile = device.compute_capability == 90 && problem.keys % 128 == 64;
  DeclineUnless(!problem.is_backward() || !problem.tensors.mask || (!ends_in_half_tile && problem.queries > 1),
                "with a mask and these lengths, cuDNN's gradients can be NaN");
}

}  // namespace npukit::cuda::dnn

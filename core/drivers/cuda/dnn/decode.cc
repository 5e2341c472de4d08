#include "core/drivers/cuda/dnn/decode.h"

#include <algorithm>

#include "core/drivers/cuda/dnn/sources.h"

namespace npukit::cuda::dnn {
namespace {

// With more, tensor cores are worth a plan for each length.
constexpr int64_t kMostQueries = 16;
constexpr int64_t kWidestHead = 32 * kDecodeWidth;
constexpr int64_t kMostTileRows = 4;
// So that the kernel may count keys and rows in an int.
constexpr int64_t kLargestCount = int64_t{1} << 30;

// The keys are split until each multiprocessor has this many blocks, or a part would be too short.
constexpr int64_t kBlocksPerMultiprocessor = 4;
constexpr int64_t kShortestPart = 128;
constexpr int64_t kMostParts = 64;

int64_t DivideUp(int64_t a, int64_t b) { return (a + b - 1) / b; }

// Whether each row starts at a multiple of 16 bytes at every length. A packed stride is linear in the length.
bool HasAlignedRows(const kit::Operand& operand) {
  const Sizes strides = operand.AtLength(1).strides;
  for (size_t d = 0; d < 3; ++d) {
    if (operand.sizes[d] > 1 && strides[d] * vm::SizeOf(operand.dtype) % kTensorAlignment != 0) {
      return false;
    }
  }
  return operand.alignment >= kTensorAlignment && strides[3] == 1;
}

class Decoding final : public Plan {
 public:
  Decoding(const Device& device, kit::Signature signature, const AttentionProblem& problem)
      : signature_(std::move(signature)), problem_(problem), rows_(problem.batches * problem.heads * problem.queries) {
    const AttentionTensors& tensors = problem.tensors;
    DeclineUnless(problem.queries <= kMostQueries, "a variable length is for at most 16 queries");
    DeclineUnless(problem.dtype() != NPUKIT_FLOAT64, "a variable length is not for float64");
    for (const View* view : {&tensors.key, &tensors.value}) {
      DeclineUnless(view->sizes[3] % kDecodeWidth == 0 && view->sizes[3] <= kWidestHead,
                    "the head sizes must be multiples of 8, up to 256");
      DeclineUnless(HasAlignedRows(signature_.operands[view->operand]),
                    "a variable length needs keys and values whose rows are contiguous and aligned to 16 bytes");
    }
    DeclineUnless(rows_ <= kLargestCount && problem.keys <= kLargestCount, "there are too many queries or keys");

    const int64_t rows_of_key_head = problem.heads / problem.key_heads * problem.queries;
    tiles_ = DivideUp(rows_of_key_head, kMostTileRows);
    blocks_ = problem.batches * problem.key_heads * tiles_;
    most_parts_ = std::min({DivideUp(kBlocksPerMultiprocessor * device.multiprocessors, blocks_),
                            DivideUp(problem.keys, kShortestPart), kMostParts});
    if (most_parts_ > 1) {
      workspace_size = rows_ * most_parts_ * (kPartialHeader + problem.channels) * sizeof(float);
    }

    const std::string source = DecodeSource({.dtype = problem.dtype(),
                                             .mask_dtype = tensors.mask ? tensors.mask->dtype : problem.dtype(),
                                             .features = int(problem.features),
                                             .channels = int(problem.channels),
                                             .tile_rows = int(DivideUp(rows_of_key_head, tiles_))});
    decode_ = Compile(device, source, "npukit_attention_decode");
    merge_ = Compile(device, source, "npukit_attention_merge");
  }

  void Launch(Stream& stream, const npukit_kernel_launch& launch) const override {
    signature_.CheckLaunch(launch, workspace_size);
    const int64_t keys = launch.scalars[signature_.length_scalar].i;
    const int64_t parts = std::min(most_parts_, DivideUp(keys, kShortestPart));
    const auto at_length = [&](const View& view) {
      return HeadsAt(AddressOf(stream.device, launch.buffers[view.operand]),
                     signature_.operands[view.operand].AtLength(keys).strides);
    };
    const AttentionTensors& tensors = problem_.tensors;
    const DecodeArguments arguments = {.query = HeadsIn(tensors.query, stream.device, launch),
                                       .key = at_length(tensors.key),
                                       .value = at_length(tensors.value),
                                       .mask = tensors.mask ? at_length(*tensors.mask) : Heads{},
                                       .out = HeadsIn(tensors.out, stream.device, launch),
                                       .logsumexp = HeadsIn(tensors.logsumexp, stream.device, launch),
                                       .partials = static_cast<float*>(PointerOf(stream.device, launch.workspace)),
                                       .heads = int(problem_.heads),
                                       .key_heads = int(problem_.key_heads),
                                       .queries = int(problem_.queries),
                                       .keys = int(keys),
                                       .tiles = int(tiles_),
                                       .parts = int(parts),
                                       .keys_of_part = int(DivideUp(keys, parts)),
                                       .scale = problem_.scale,
                                       .causal = problem_.causal};
    stream.LaunchWith(launch.id, decode_,
                      {.grid = {uint32_t(blocks_), uint32_t(parts), 1}, .block = {kDecodeThreads, 1, 1}}, arguments);
    if (parts > 1) {
      stream.LaunchWith(launch.id, merge_,
                        {.grid = {uint32_t(rows_), 1, 1}, .block = {uint32_t(problem_.channels), 1, 1}}, arguments);
    }
  }

 private:
  const kit::Signature signature_;
  const AttentionProblem problem_;
  const int64_t rows_;
  int64_t tiles_ = 0;
  int64_t blocks_ = 0;
  int64_t most_parts_ = 0;
  Kernel decode_;
  Kernel merge_;
};

}  // namespace

std::unique_ptr<Plan> PlanDecoding(const Device& device, const kit::Signature& signature,
                                   const AttentionProblem& problem) {
  return std::make_unique<Decoding>(device, signature, problem);
}

}  // namespace npukit::cuda::dnn

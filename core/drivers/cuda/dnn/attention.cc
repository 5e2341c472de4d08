#include "core/drivers/cuda/dnn/attention.h"

#include <cmath>

#include "core/drivers/cuda/dnn/attention_graphs.h"
#include "core/drivers/cuda/dnn/attention_limits.h"
#include "core/drivers/cuda/dnn/decode.h"
#include "core/drivers/cuda/dnn/engine.h"
#include "core/drivers/cuda/dnn/pointwise.h"
#include "core/drivers/cuda/dnn/sources.h"
#include "core/drivers/kit/kernel_parser.h"

namespace npukit::cuda::dnn {
namespace {

// cuDNN gives NaN in a row whose mask is the dtype's least value throughout. This absorbs any score as well.
constexpr double kLeastMask = -0x1p41;

// Whether rows are contiguous and aligned, and none is repeated. cuDNN assumes this, and does not check it.
bool HasVectorRows(const View& view) {
  for (size_t d = 0; d < 3; ++d) {
    const int64_t bytes = view.strides[d] * vm::SizeOf(view.dtype);
    if (view.sizes[d] > 1 && (view.strides[d] < view.sizes[3] || bytes % kTensorAlignment != 0)) {
      return false;
    }
  }
  return view.IsAligned() && view.strides[3] == 1;
}

// A dimension of size 1 gets the stride that it has in a contiguous tensor, as cuDNN looks at those too.
View WithUsualStrides(View view) {
  const Sizes usual = RowMajorStrides(view.sizes);
  for (size_t d = 0; d < view.sizes.size(); ++d) {
    if (view.sizes[d] == 1) {
      view.strides[d] = usual[d];
    }
  }
  return view;
}

// cuDNN uses many of Philox's offsets after the one that it is given, so the runtime's next offset would share most of
// a mask. Each pair gets a seed of its own instead, by SplitMix64's mixing.
int64_t SeedFor(uint64_t seed, uint64_t offset) {
  const auto mix = [](uint64_t x) {
    x = (x ^ (x >> 30)) * 0xBF58476D1CE4E5B9;
    x = (x ^ (x >> 27)) * 0x94D049BB133111EB;
    return x ^ (x >> 31);
  };
  return int64_t(mix(mix(seed) + (offset + 1) * 0x9E3779B97F4A7C15));
}

// It declines no layout, since the gradients of a pass with dropout have no other way.
class FusedAttention {
 public:
  FusedAttention(const Device& device, const kit::Signature& signature, const AttentionProblem& problem)
      : device_(device),
        problem_(problem),
        given_(problem.tensors),
        sequence_(std::make_unique<Sequence>(device, signature)) {}

  std::unique_ptr<Plan> Build() {
    DeclineBeyondCudnn(device_, problem_);
    placed_.query = Input(given_.query);
    placed_.key = Input(given_.key);
    placed_.value = Input(given_.value);
    if (given_.mask) {
      placed_.mask = Mask(*given_.mask);
    }
    placed_.logsumexp = sequence_->Place(given_.logsumexp, RowMajorStrides(given_.logsumexp.sizes));
    if (problem_.dropout > 0) {
      AddSeed();
    }
    if (problem_.is_backward()) {
      AddBackward(*given_.gradients);
    } else {
      AddForward();
    }
    return std::move(sequence_);
  }

 private:
  void AddForward() {
    placed_.out = Place(given_.out);
    AddGraph(*sequence_, ForwardAttentionGraph(problem_, placed_, random_), {});
    if (given_.mask) {
      AddHiddenRows();
    }
    sequence_->Copy(given_.out, placed_.out);
    sequence_->Copy(given_.logsumexp, placed_.logsumexp);
  }

  void AddBackward(const AttentionGradients& gradients) {
    placed_.out = Input(given_.out);
    placed_.gradients = {.query = Place(gradients.query),
                         .key = Place(gradients.key),
                         .value = Place(gradients.value),
                         .out = Input(gradients.out)};
    if (given_.mask) {
      // A hidden row's weights must be exp(-infinity - 0), and not NaN.
      if (placed_.logsumexp.operand != View::kWorkspace) {
        placed_.logsumexp = sequence_->Reserve(NPUKIT_FLOAT32, given_.logsumexp.sizes);
      }
      Pointwise program;
      const vm::Value shift = program.Load(given_.logsumexp);
      sequence_->Add(program.Store(device_, placed_.logsumexp, vm::where(shift == -INFINITY, 0, shift)));
    } else {
      sequence_->Copy(placed_.logsumexp, given_.logsumexp);
    }
    AddGraph(*sequence_, BackwardAttentionGraph(problem_, placed_, random_, *sequence_), {});
    // The query's gradient is summed by atomics, whatever the engine's notes say.
    sequence_->is_nondeterministic = true;
    sequence_->Copy(gradients.query, placed_.gradients->query);
    sequence_->Copy(gradients.key, placed_.gradients->key);
    sequence_->Copy(gradients.value, placed_.gradients->value);
  }

  View Place(const View& view) {
    return HasVectorRows(view) ? WithUsualStrides(view) : sequence_->Reserve(view.dtype, view.sizes);
  }

  View Input(const View& view) {
    View placed = Place(view);
    sequence_->Copy(placed, view);
    return placed;
  }

  // A copy, if one is needed, has only the distinct rows.
  View Mask(const View& mask) {
    View distinct = mask;
    for (size_t d = 0; d < 3; ++d) {
      if (mask.strides[d] == 0) {
        distinct.sizes[d] = 1;
      }
    }
    const vm::DType dtype = mask.dtype == problem_.dtype() ? mask.dtype : NPUKIT_FLOAT32;
    const bool is_dense = distinct.IsAligned() && distinct.LiesAs(RowMajorStrides(distinct.sizes));
    const bool is_usable = dtype == mask.dtype && (is_dense || (problem_.keys % 8 == 0 && HasVectorRows(distinct)));
    const bool needs_floor = dtype != NPUKIT_FLOAT16;
    View placed = is_usable && !needs_floor ? WithUsualStrides(distinct) : sequence_->Reserve(dtype, distinct.sizes);
    if (needs_floor) {
      Pointwise program;
      const vm::Value term = program.Load(distinct);
      const vm::Value is_too_low = (term < kLeastMask) & (term != -INFINITY);
      sequence_->Add(program.Store(device_, placed, vm::where(is_too_low, kLeastMask, term)));
    } else {
      sequence_->Copy(placed, distinct);
    }
    // cuDNN broadcasts batches and heads of size 1, and queries by a stride of 0.
    if (placed.sizes[2] != problem_.queries) {
      placed.sizes[2] = problem_.queries;
      placed.strides[2] = 0;
    }
    return placed;
  }

  Kernel CompileBesideCudnn(const char* name) const {
    const vm::DType mask_dtype = placed_.mask ? placed_.mask->dtype : problem_.dtype();
    return Compile(device_, BesideCudnnSource(problem_.dtype(), mask_dtype), name);
  }

  void AddSeed() {
    const Sizes ones = {1, 1, 1, 1};
    random_ = {.seed = sequence_->Reserve(NPUKIT_INT64, ones), .offset = sequence_->Reserve(NPUKIT_INT64, ones)};
    const Kernel kernel = CompileBesideCudnn("npukit_attention_seed");
    sequence_->Add([kernel, random = *random_](Stream& stream, const npukit_kernel_launch& launch) {
      using Named = kernels::AttentionV2;
      stream.LaunchWith(launch.id, kernel, {}, random.seed.AddressIn(stream.device, launch),
                        random.offset.AddressIn(stream.device, launch),
                        SeedFor(launch.scalars[Named::kSeed].i, launch.scalars[Named::kOffset].i));
    });
  }

  void AddHiddenRows() {
    const Kernel kernel = CompileBesideCudnn("npukit_attention_hidden_rows");
    sequence_->Add([kernel, problem = problem_, placed = placed_](Stream& stream, const npukit_kernel_launch& launch) {
      const HiddenRowsArguments arguments = {.mask = HeadsIn(*placed.mask, stream.device, launch),
                                             .out = HeadsIn(placed.out, stream.device, launch),
                                             .logsumexp = HeadsIn(placed.logsumexp, stream.device, launch),
                                             .mask_batches = placed.mask->sizes[0],
                                             .mask_heads = placed.mask->sizes[1],
                                             .batches = problem.batches,
                                             .heads = problem.heads,
                                             .queries = problem.queries,
                                             .keys = problem.keys,
                                             .channels = problem.channels,
                                             .causal = problem.causal};
      const int64_t rows = arguments.mask_batches * arguments.mask_heads * arguments.queries;
      const auto blocks = uint32_t((rows + kHiddenRowsPerBlock - 1) / kHiddenRowsPerBlock);
      stream.LaunchWith(launch.id, kernel, {.grid = {blocks, 1, 1}, .block = {kHiddenRowsThreads, 1, 1}}, arguments);
    });
  }

  const Device& device_;
  const AttentionProblem& problem_;
  const AttentionTensors& given_;
  std::unique_ptr<Sequence> sequence_;
  AttentionTensors placed_;
  std::optional<RandomState> random_;
};

template <class Named>
std::unique_ptr<Plan> PlanAnyAttention(const Device& device, const npukit_kernel& kernel) {
  const kit::Parsed<Named> request(kernel);
  const auto& attributes = request.attributes;
  const AttentionProblem problem(request, attributes.scale, attributes.causal, attributes.dropout);
  DeclineUnless(problem.dropout == 0 || kernel.version > 1, "cuDNN has its own mask for dropout, which is version 2");
  if (request.length_scalar >= 0) {
    DeclineUnless(problem.dropout == 0, "a variable length has no dropout");
    return PlanDecoding(device, request, problem);
  }
  return FusedAttention(device, request, problem).Build();
}

}  // namespace
}  // namespace npukit::cuda::dnn

namespace npukit::cuda {

std::unique_ptr<Plan> PlanAttention(const Device& device, const npukit_kernel& kernel) {
  return dnn::PlanAnyAttention<kernels::Attention>(device, kernel);
}

std::unique_ptr<Plan> PlanAttentionBackward(const Device& device, const npukit_kernel& kernel) {
  return dnn::PlanAnyAttention<kernels::AttentionBackward>(device, kernel);
}

std::unique_ptr<Plan> PlanAttentionV2(const Device& device, const npukit_kernel& kernel) {
  return dnn::PlanAnyAttention<kernels::AttentionV2>(device, kernel);
}

std::unique_ptr<Plan> PlanAttentionBackwardV2(const Device& device, const npukit_kernel& kernel) {
  return dnn::PlanAnyAttention<kernels::AttentionBackwardV2>(device, kernel);
}

}  // namespace npukit::cuda

#include "core/drivers/cuda/dnn/convolution.h"

#include <array>
#include <numbers>

#include "core/drivers/cuda/dnn/engine.h"
#include "core/drivers/cuda/dnn/pointwise.h"
#include "core/drivers/kit/kernel_parser.h"

namespace npukit::cuda::dnn {
namespace {

// Each kernel computes one of these from the other two.
enum Role { kImages, kFilters, kResponses, kRoleCount };

struct Direction {
  Role result;
  std::array<int, kRoleCount> operands;
  cudnnBackendDescriptorType_t operation;
  std::array<cudnnBackendAttributeName_t, kRoleCount> tensors;
  cudnnBackendAttributeName_t window;
  cudnnBackendAttributeName_t alpha;
  cudnnBackendAttributeName_t beta;
};

using Fused = kernels::ConvolutionWithEpilogue;
using InputGradient = kernels::ConvolutionBackwardInput;
using WeightGradient = kernels::ConvolutionBackwardWeight;

// The operands of "convolution" are the first ones of Fused.
constexpr Direction kForward = {kResponses,
                                {Fused::kInput, Fused::kWeight, Fused::kOut},
                                CUDNN_BACKEND_OPERATION_CONVOLUTION_FORWARD_DESCRIPTOR,
                                {CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_X, CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_W,
                                 CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_Y},
                                CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_CONV_DESC,
                                CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_ALPHA,
                                CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_BETA};

constexpr Direction kBackwardInput = {
    kImages,
    {InputGradient::kGradInput, InputGradient::kWeight, InputGradient::kGradOut},
    CUDNN_BACKEND_OPERATION_CONVOLUTION_BACKWARD_DATA_DESCRIPTOR,
    {CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_DX, CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_W,
     CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_DY},
    CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_CONV_DESC,
    CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_ALPHA,
    CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_BETA};

constexpr Direction kBackwardWeight = {
    kFilters,
    {WeightGradient::kInput, WeightGradient::kGradWeight, WeightGradient::kGradOut},
    CUDNN_BACKEND_OPERATION_CONVOLUTION_BACKWARD_FILTER_DESCRIPTOR,
    {CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_X, CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_DW,
     CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_DY},
    CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_CONV_DESC,
    CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_ALPHA,
    CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_BETA};

// Beyond twice the operands, which an engine may need to transpose and pad them.
constexpr uint64_t kSpareWorkspace = uint64_t{256} << 20;

using StridesOf = Sizes (*)(const Sizes& sizes);

class Convolution {
 public:
  template <class Kernel>
  Convolution(const Device& device, const kit::Parsed<Kernel>& request, const Direction& direction)
      : sequence_(std::make_unique<Sequence>(device, request)),
        direction_(direction),
        dtype_(request.operands[0].dtype),
        stride_(request.attributes.stride.begin(), request.attributes.stride.end()),
        padding_(request.attributes.padding.begin(), request.attributes.padding.end()),
        dilation_(request.attributes.dilation.begin(), request.attributes.dilation.end()),
        groups_(request.attributes.groups) {}

  std::unique_ptr<Plan> Build(npukit_epilogue epilogue = NPUKIT_EPILOGUE_NONE) {
    CheckOperands();
    if (stride_.size() == 1) {
      // cuDNN's engines are written for images, so a line is an image of one row.
      stride_.insert(stride_.begin(), 1);
      padding_.insert(padding_.begin(), 0);
      dilation_.insert(dilation_.begin(), 1);
    }
    for (int role = 0; role < kRoleCount; ++role) {
      given_[role] = AsImages(direction_.operands[role]);
    }
    CheckSizes();

    const StridesOf strides_of = ChooseLayout();
    std::array<View, kRoleCount> placed;
    for (int role = 0; role < kRoleCount; ++role) {
      placed[role] = sequence_->Place(given_[role], strides_of(given_[role].sizes));
      if (role != direction_.result) {
        sequence_->Copy(placed[role], given_[role]);
      }
    }
    AddGraph(*sequence_, MakeGraph(placed), Rules());
    Finish(placed[direction_.result], epilogue);
    return std::move(sequence_);
  }

 private:
  const kit::Signature& signature() const { return sequence_->signature; }
  bool Has(size_t operand) const {
    return operand < signature().operands.size() && signature().operands[operand].present;
  }
  bool IsHalf() const { return vm::SizeOf(dtype_) == 2; }

  View AsImages(int operand) const {
    const View view = ViewOf(signature(), operand);
    return view.sizes.size() == 3 ? view.Unsqueezed(2) : view;
  }

  View PerChannel(int operand) const {
    View view = ViewOf(signature(), operand).Unsqueezed(0);
    while (view.sizes.size() < given_[kResponses].sizes.size()) {
      view = view.Unsqueezed(2);
    }
    return view;
  }

  void CheckOperands() const {
    const size_t rank = signature().operands[0].sizes.size();
    DeclineUnless(rank >= 3 && rank <= 5, "there must be 1 to 3 spatial dimensions");
    for (const kit::Operand& operand : signature().operands) {
      DeclineUnless(!operand.present || (operand.dtype == dtype_ && vm::IsFloat(dtype_)),
                    "the operands must be floats of one dtype");
    }
    for (const int operand : direction_.operands) {
      signature().SizesOf(operand, rank);
    }
    const Sizes& out = signature().operands[0].sizes;
    for (const int operand : {Fused::kBias, Fused::kScale, Fused::kAddend}) {
      if (Has(operand)) {
        signature().ExpectSizes(operand, operand == Fused::kAddend ? out : Sizes{out[1]});
      }
    }
    DeclineUnless(dtype_ != NPUKIT_BFLOAT16 || sequence_->device.compute_capability >= 80,
                  "cuDNN has bfloat16 only from compute capability 8.0");
  }

  void CheckSizes() const {
    const Sizes& images = given_[kImages].sizes;
    const Sizes& filters = given_[kFilters].sizes;
    const Sizes& responses = given_[kResponses].sizes;
    DeclineUnless(groups_ > 0 && filters[0] % groups_ == 0, "the groups do not divide the filters");
    // cuDNN has no attribute for the groups. It divides the one number of channels by the other.
    if (images[1] % groups_ != 0 || images[1] / groups_ != filters[1] || responses[1] != filters[0] ||
        responses[0] != images[0]) {
      throw Failure(NPUKIT_INVALID, "the operands disagree about the batch or the channels");
    }
    for (size_t d = 0; d < stride_.size(); ++d) {
      const auto fits = [](int64_t value, int64_t least) { return value >= least && value <= INT32_MAX; };
      DeclineUnless(fits(stride_[d], 1) && fits(dilation_[d], 1) && fits(padding_[d], 0) && fits(filters[2 + d], 1),
                    "a stride, dilation, padding or filter size is out of range");
      // A transposed convolution's output padding may be a whole stride or more, if the dilation is greater still.
      const int64_t room = images[2 + d] + 2 * padding_[d] - (filters[2 + d] - 1) * dilation_[d] - 1;
      DeclineUnless(room >= 0 && responses[2 + d] == room / stride_[d] + 1,
                    "the output does not have one element for each place of the filter");
    }
    // All but its naive engine then add partial sums in 16 bits.
    const int64_t largest = std::max(ElementCount(images), ElementCount(responses));
    DeclineUnless(direction_.result != kFilters || !IsHalf() || largest <= int64_t{1} << 31,
                  "cuDNN does not sum a weight's gradient over more than 2^31 elements in float32");
  }

  // cuDNN is mostly used, and tested, with one layout for all three tensors. The others are copied.
  StridesOf ChooseLayout() const {
    if (dtype_ == NPUKIT_FLOAT64) {
      return RowMajorStrides;
    }
    // PyTorch avoids these versions for half-precision volumes in row-major order.
    const size_t version = LoadedCudnn().GetVersion();
    if (IsHalf() && stride_.size() == 3 && version >= 90800 && version < 91500) {
      return ChannelsLastStrides;
    }
    const auto copied_elements = [&](StridesOf strides_of) {
      int64_t count = 0;
      for (const View& view : given_) {
        count += view.LiesAs(strides_of(view.sizes)) ? 0 : ElementCount(view.sizes);
      }
      return count;
    };
    return copied_elements(RowMajorStrides) < copied_elements(ChannelsLastStrides) ? RowMajorStrides
                                                                                   : ChannelsLastStrides;
  }

  Graph MakeGraph(const std::array<View, kRoleCount>& placed) const {
    Descriptor window(CUDNN_BACKEND_CONVOLUTION_DESCRIPTOR);
    window.Set(CUDNN_ATTR_CONVOLUTION_COMP_TYPE, CudnnType(vm::ValueType(dtype_)));
    window.Set(CUDNN_ATTR_CONVOLUTION_CONV_MODE, CUDNN_CROSS_CORRELATION);
    window.Set(CUDNN_ATTR_CONVOLUTION_SPATIAL_DIMS, int64_t(stride_.size()));
    window.Set(CUDNN_ATTR_CONVOLUTION_PRE_PADDINGS, padding_);
    window.Set(CUDNN_ATTR_CONVOLUTION_POST_PADDINGS, padding_);
    window.Set(CUDNN_ATTR_CONVOLUTION_DILATIONS, dilation_);
    window.Set(CUDNN_ATTR_CONVOLUTION_FILTER_STRIDES, stride_);

    Graph graph;
    Descriptor operation(direction_.operation);
    for (int role = 0; role < kRoleCount; ++role) {
      operation.Set(direction_.tensors[role], graph.InMemory(placed[role]).descriptor);
    }
    operation.Set(direction_.window, graph.Keep(std::move(window)));
    if (dtype_ == NPUKIT_FLOAT64) {
      operation.Set(direction_.alpha, 1.0);
      operation.Set(direction_.beta, 0.0);
    } else {
      operation.Set(direction_.alpha, 1.0F);
      operation.Set(direction_.beta, 0.0F);
    }
    graph.AddOperation(std::move(operation));
    return graph;
  }

  EngineRules Rules() const {
    // A request does not say whether it needs determinism, and the fastest engines mostly have it.
    EngineRules rules = {
        .refused = {CUDNN_NUMERICAL_NOTE_DOWN_CONVERT_INPUTS, CUDNN_NUMERICAL_NOTE_REDUCED_PRECISION_REDUCTION},
        .prefers_determinism = true,
        .largest_workspace = kSpareWorkspace};
    for (const View& view : given_) {
      rules.largest_workspace += 2 * ElementCount(view.sizes) * vm::SizeOf(dtype_);
    }
    if (dtype_ == NPUKIT_FLOAT32 && !signature().allows_tf32) {
      // Tensor cores mean TF32, and these transforms lose several bits.
      rules.refused.insert(
          rules.refused.end(),
          {CUDNN_NUMERICAL_NOTE_TENSOR_CORE, CUDNN_NUMERICAL_NOTE_FFT, CUDNN_NUMERICAL_NOTE_WINOGRAD_TILE_4x4,
           CUDNN_NUMERICAL_NOTE_WINOGRAD_TILE_6x6, CUDNN_NUMERICAL_NOTE_WINOGRAD_TILE_13x13});
    }
    return rules;
  }

  // A program does the rest. cuDNN's fused engines would compile for each shape, and take few layouts.
  void Finish(const View& sums, npukit_epilogue epilogue) {
    const View& result = given_[direction_.result];
    if (!Has(Fused::kBias) && !Has(Fused::kScale) && !Has(Fused::kAddend) && epilogue == NPUKIT_EPILOGUE_NONE) {
      sequence_->Copy(result, sums);
      return;
    }
    Pointwise program;
    vm::Value x = program.Load(sums);
    if (Has(Fused::kScale)) {
      x = x * program.Load(PerChannel(Fused::kScale));
    }
    if (Has(Fused::kBias)) {
      x = x + program.Load(PerChannel(Fused::kBias));
    }
    if (Has(Fused::kAddend)) {
      x = x + program.Load(AsImages(Fused::kAddend));
    }
    if (epilogue == NPUKIT_EPILOGUE_RELU) {
      x = vm::where(x < 0, 0, x);
    }
    if (epilogue == NPUKIT_EPILOGUE_GELU) {
      x = x * 0.5 * (1 + vm::Apply(NPUKIT_OP_ERF, x * (std::numbers::sqrt2 / 2)));
    }
    sequence_->Add(program.Store(sequence_->device, result, x));
  }

  std::unique_ptr<Sequence> sequence_;
  const Direction& direction_;
  vm::DType dtype_;
  Sizes stride_;
  Sizes padding_;
  Sizes dilation_;
  int64_t groups_;
  std::array<View, kRoleCount> given_;
};

}  // namespace
}  // namespace npukit::cuda::dnn

namespace npukit::cuda {

std::unique_ptr<Plan> PlanConvolution(const Device& device, const npukit_kernel& kernel) {
  return dnn::Convolution(device, kit::Parsed<kernels::Convolution>(kernel), dnn::kForward).Build();
}

std::unique_ptr<Plan> PlanConvolutionWithEpilogue(const Device& device, const npukit_kernel& kernel) {
  const kit::Parsed<dnn::Fused> request(kernel);
  return dnn::Convolution(device, request, dnn::kForward).Build(request.attributes.epilogue);
}

std::unique_ptr<Plan> PlanConvolutionBackwardInput(const Device& device, const npukit_kernel& kernel) {
  return dnn::Convolution(device, kit::Parsed<dnn::InputGradient>(kernel), dnn::kBackwardInput).Build();
}

std::unique_ptr<Plan> PlanConvolutionBackwardWeight(const Device& device, const npukit_kernel& kernel) {
  return dnn::Convolution(device, kit::Parsed<dnn::WeightGradient>(kernel), dnn::kBackwardWeight).Build();
}

}  // namespace npukit::cuda

// Convolution. A device without the named kernels unfolds each image into columns, and multiplies matrices.
#include <ATen/ops/convolution.h>
#include <ATen/ops/empty.h>
#include <torch/library.h>

#include "core/aten/launch/fallback.h"
#include "core/aten/launch/named_kernel.h"
#include "core/aten/ops/common.h"
#include "core/aten/ops/window.h"

namespace npukit::aten {
namespace {

// A convolution and its two gradients, each of which computes one of input, weight and output from the other two.
// A transposed convolution is the same three, with input and output swapped.
class Correlation {
 public:
  Correlation(const Tensor& weight, IntArrayRef stride, IntArrayRef padding, IntArrayRef dilation, int64_t groups)
      : window_(weight.dim() - 2, weight.sizes().slice(2), stride, padding, dilation), groups_(groups) {}

  void Output(const Tensor& output, const Tensor& input, const Tensor& weight, const Tensor& bias) const {
    if (TryNamed<kernels::Convolution>({.out = output,
                                        .input = Dense(input),
                                        .weight = Dense(weight),
                                        .bias = bias.defined() ? Dense(bias) : bias})) {
      return;
    }
    const Tensor sums = NewTensor(output.sizes(), output.options()), filters = Filters(weight);
    const Tensor addend = bias.defined() ? bias.reshape({groups_, -1, 1}) : bias;
    for (int64_t n = 0; n < input.size(0); ++n) Gemm(Grouped(sums[n]), filters, Unfold(input[n], output), addend);
    Assign(output, sums);
  }

  bool TryWithEpilogue(const OperandsOf<kernels::ConvolutionWithEpilogue>& operands, npukit_epilogue epilogue) const {
    auto attributes = AttributesFor<kernels::ConvolutionWithEpilogue>();
    attributes.epilogue = epilogue;
    return TryNamedKernel<kernels::ConvolutionWithEpilogue>(operands, attributes);
  }

  void Input(const Tensor& input, const Tensor& output, const Tensor& weight) const {
    if (TryNamed<kernels::ConvolutionBackwardInput>(
            {.grad_input = input, .grad_out = Dense(output), .weight = Dense(weight)})) {
      return;
    }
    const at::TensorOptions wide = input.options().dtype(Widened(input.scalar_type()));
    const Tensor sums = Zeros(input.sizes(), wide), filters = Filters(weight).mT();
    const Tensor columns = NewTensor(ColumnSizes(input.size(1), output), wide);
    for (int64_t n = 0; n < input.size(0); ++n) {
      Gemm(columns.view({groups_, filters.size(1), -1}), filters, Grouped(output[n]));
      const Tensor image = sums[n];
      Kernel k(columns);
      const auto [place, inside] = Locate(k, image, output);
      k.Atomic(NPUKIT_SUM, place, k.Load(columns), inside);
      k.Launch();
    }
    Assign(input, sums);
  }

  void Weight(const Tensor& weight, const Tensor& output, const Tensor& input) const {
    if (TryNamed<kernels::ConvolutionBackwardWeight>(
            {.grad_weight = weight, .grad_out = Dense(output), .input = Dense(input)})) {
      return;
    }
    const Tensor sums = Zeros(weight.sizes(), weight.options().dtype(Widened(weight.scalar_type()))),
                 filters = Filters(sums);
    for (int64_t n = 0; n < input.size(0); ++n)
      Gemm(filters, Grouped(output[n]), Unfold(input[n], output).mT(), filters);
    Assign(weight, sums);
  }

  // The spatial sizes of the result.
  at::DimVector ResultSizes(const Tensor& input, int64_t channels, bool transposed, IntArrayRef output_padding) const {
    at::DimVector sizes = {input.size(0), channels};
    for (int d = 0; d < window_.rank; ++d) {
      const int64_t reach = (window_.size[d] - 1) * window_.dilation[d] + 1 - 2 * window_.padding[d];
      const int64_t length = input.size(2 + d), stride = window_.stride[d];
      sizes.push_back(transposed ? (length - 1) * stride + reach + output_padding[d] : (length - reach) / stride + 1);
      if (transposed) {
        TORCH_CHECK(output_padding[d] < std::max(stride, window_.dilation[d]),
                    "output padding must be smaller than either stride or dilation, but got ", output_padding);
      }
      TORCH_CHECK(sizes.back() > 0, "Given input size ", input.sizes(), ", the output size is too small");
    }
    return sizes;
  }

 private:
  template <class Named>
  typename Named::Attributes AttributesFor() const {
    return {.stride = window_.stride, .padding = window_.padding, .dilation = window_.dilation, .groups = groups_};
  }

  template <class Named>
  bool TryNamed(const OperandsOf<Named>& operands) const {
    return TryNamedKernel<Named>(operands, AttributesFor<Named>());
  }

  Tensor Filters(const Tensor& weight) const { return weight.reshape({groups_, weight.size(0) / groups_, -1}); }
  Tensor Grouped(const Tensor& image) const { return image.reshape({groups_, image.size(0) / groups_, -1}); }

  // Channels, places in the window, and places in the output.
  at::DimVector ColumnSizes(int64_t channels, const Tensor& output) const {
    at::DimVector sizes = {channels};
    sizes.append(window_.size);
    sizes.append(output.sizes().begin() + 2, output.sizes().end());
    return sizes;
  }

  std::pair<Place, Value> Locate(Kernel& k, const Tensor& image, const Tensor& output) const {
    Subscripts at = {k.axis(0)};
    const Value inside = window_.Locate(k, image.sizes(), output.sizes(), 1 + window_.rank, 1, at);
    return {k.At(image, at), inside};
  }

  Tensor Unfold(const Tensor& image, const Tensor& output) const {
    const Tensor columns = NewTensor(ColumnSizes(image.size(0), output), image.options());
    Kernel k(columns);
    const auto [place, inside] = Locate(k, image, output);
    k.Store(columns, k.Load(place, inside));
    k.Launch();
    return columns.view({groups_, -1, c10::multiply_integers(output.sizes().slice(2))});
  }

  const Window window_;
  const int64_t groups_;
};

at::TensorOptions ResultOptions(const Tensor& input, const Tensor& weight) {
  const at::MemoryFormat format = input.suggest_memory_format();
  return input.options().memory_format(format == at::MemoryFormat::Contiguous ? weight.suggest_memory_format()
                                                                              : format);
}

// For compiled graphs: relu(scale * convolution + bias + addend), in float32.
Tensor ConvolutionWithEpilogue(const Tensor& input, const Tensor& weight, const OptionalTensor& given_bias,
                               const OptionalTensor& given_scale, const OptionalTensor& given_addend,
                               IntArrayRef stride, IntArrayRef padding, IntArrayRef dilation, bool relu,
                               bool channels_last) {
  static runtime::Name& name = runtime::Intern("convolution_with_epilogue");
  const Tensor bias = given_bias.value_or(Tensor()), scale = given_scale.value_or(Tensor()),
               addend = given_addend.value_or(Tensor());
  const Correlation correlation(weight, stride, padding, dilation, 1);
  const auto format = channels_last ? at::MemoryFormat::ChannelsLast : at::MemoryFormat::Contiguous;
  Tensor out = at::empty(correlation.ResultSizes(input, weight.size(0), false, {}), input.options(), format);
  for (const Tensor& terms : {bias, scale}) {
    TORCH_CHECK(!terms.defined() || terms.sizes() == IntArrayRef{out.size(1)}, "expected a number for each channel");
  }
  TORCH_CHECK(!addend.defined() || addend.sizes() == out.sizes(), "the addend must have the sizes ", out.sizes());
  try {
    const OpScope scope(name);
    if (correlation.TryWithEpilogue(
            {.out = out, .input = input, .weight = weight, .bias = bias, .scale = scale, .addend = addend},
            relu ? NPUKIT_EPILOGUE_RELU : NPUKIT_EPILOGUE_NONE)) {
      return out;
    }
    correlation.Output(out, input, weight, {});
    Kernel k(out);
    Value x = k.Load(out);
    if (scale.defined()) x = x * k.Load(k.At(scale, {k.axis(1)}));
    if (bias.defined()) x = x + k.Load(k.At(bias, {k.axis(1)}));
    if (addend.defined()) x = x + k.Load(addend);
    k.Store(out, relu ? where(x < 0, 0, x) : x);
    k.Launch();
    return out;
  } catch (const Declined&) {  // Each of these ops has its own fallback.
    out.copy_(at::convolution(input, weight, {}, stride, padding, dilation, false, {0}, 1));
    if (scale.defined()) out.movedim(1, -1).mul_(scale);
    if (bias.defined()) out.movedim(1, -1).add_(bias);
    if (addend.defined()) out.add_(addend);
    return relu ? out.relu_() : out;
  } catch (const runtime::Error& error) {
    Rethrow(error);
  }
}

TORCH_LIBRARY_FRAGMENT(npukit, m) {
  m.def(
      "_convolution_with_epilogue(Tensor input, Tensor weight, Tensor? bias, Tensor? scale, Tensor? addend, "
      "int[] stride, int[] padding, int[] dilation, bool relu, bool channels_last) -> Tensor",
      torch::dispatch(c10::DispatchKey::PrivateUse1, &ConvolutionWithEpilogue), {at::Tag::flexible_layout});
}

}  // namespace

Tensor Convolution(const Tensor& input, const Tensor& weight, const OptionalTensor& given_bias, IntArrayRef stride,
                   IntArrayRef padding, IntArrayRef dilation, bool transposed, IntArrayRef output_padding,
                   int64_t groups) try {
  const Tensor bias = given_bias.value_or(Tensor());
  TORCH_CHECK(input.dtype() == weight.dtype(), "Input type (", input.toString(), ") and weight type (",
              weight.toString(), ") should be the same");
  TORCH_CHECK(!bias.defined() || input.dtype() == bias.dtype(), "Input type (", input.dtype(), ") and bias type (",
              bias.dtype(), ") should be the same");
  const Correlation correlation(weight, stride, padding, dilation, groups);
  const int64_t channels = transposed ? weight.size(1) * groups : weight.size(0);
  const Tensor out =
      NewTensor(correlation.ResultSizes(input, channels, transposed, output_padding), ResultOptions(input, weight));
  if (!transposed) {
    correlation.Output(out, input, weight, bias);
    return out;
  }
  correlation.Input(out, input, weight);
  if (bias.defined()) out.movedim(1, -1).add_(bias);
  return out;
} catch (const Declined& declined) {  // The overrideable op has no CPU kernel.
  return RunOnCpu("aten::convolution", "", declined.what(),
                  {input, weight, given_bias, stride, padding, dilation, transposed, output_padding, groups})[0]
      .toTensor();
}

std::tuple<Tensor, Tensor, Tensor> ConvolutionBackward(const Tensor& grad, const Tensor& input, const Tensor& weight,
                                                       IntArrayRef stride, IntArrayRef padding, IntArrayRef dilation,
                                                       bool transposed, IntArrayRef output_padding, int64_t groups,
                                                       std::array<bool, 3> wanted) try {
  const Correlation correlation(weight, stride, padding, dilation, groups);
  Tensor grad_input, grad_weight, grad_bias;
  if (wanted[0]) {
    grad_input = NewTensor(input.sizes(), ResultOptions(input, weight));
    transposed ? correlation.Output(grad_input, grad, weight, {}) : correlation.Input(grad_input, grad, weight);
  }
  if (wanted[1]) {
    grad_weight = NewTensor(weight.sizes(), ResultOptions(input, weight));
    correlation.Weight(grad_weight, transposed ? input : grad, transposed ? grad : input);
  }
  if (wanted[2]) {
    grad_bias = NewTensor({grad.size(1)}, grad.options());
    Kernel k(grad, grad.sizes(), ~Dims{2});
    k.Store(k.At(grad_bias, {k.axis(1)}), k.Sum(k.Load(grad)));
    k.Launch();
  }
  return {grad_input, grad_weight, grad_bias};
} catch (const Declined& declined) {
  const Stack results = RunOnCpu("aten::convolution_backward", "", declined.what(),
                                 {grad, input, weight, grad.sizes().slice(1, 1), stride, padding, dilation, transposed,
                                  output_padding, groups, wanted});
  return {results[0].toTensor(), results[1].toTensor(), results[2].toTensor()};
}

}  // namespace npukit::aten

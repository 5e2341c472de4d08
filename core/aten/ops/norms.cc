// Normalisation layers. Most are one program: a row's statistics, and then its elements.
#include <ATen/native/layer_norm.h>
#include <torch/library.h>

#include <cfloat>

#include "core/aten/launch/named_kernel.h"
#include "core/aten/launch/rowwise.h"
#include "core/aten/ops/common.h"
#include "core/runtime/launch/caches.h"

namespace npukit::aten {
namespace {

using Triple = std::tuple<Tensor, Tensor, Tensor>;

// Halves may have float32 parameters, and their statistics then have that dtype too.
at::TensorOptions ParameterOptions(const Tensor& input, std::initializer_list<OptionalTensor> parameters) {
  Require(input.scalar_type(), vm::kFloats);
  std::optional<ScalarType> type;
  for (const OptionalTensor& parameter : parameters) {
    if (!IsGiven(parameter)) continue;
    const ScalarType given = parameter->scalar_type(), expected = type.value_or(input.scalar_type());
    TORCH_CHECK(given == expected || (!type && given == Widened(expected)), "expected scalar type ", expected,
                " but found ", given);
    type = given;
  }
  return input.options().dtype(type.value_or(input.scalar_type()));
}

// The gradient of x, from that of its normalised value.
Value NormalisedGradient(Rowwise& k, Value grad, Value normalised, Value inverse_deviation) {
  const Value size = k.RowSize(), mean = k.Sum(grad) / size, slope = k.Sum(grad * normalised) / size;
  return (grad - mean - normalised * slope) * inverse_deviation;
}

// Every dimension of a batch but that of the channels.
Dims AcrossChannel(const Tensor& input) { return DimsOf(input) & ~Dims{2}; }

Value PerChannel(Rowwise& k, const OptionalTensor& tensor, double otherwise = 0) {
  return IsGiven(tensor) ? k.Load(k.At(*tensor, {k.axis(1)})) : k.code.Cast(otherwise, vm::ValueType(k.dtype));
}

void CheckChannels(const Tensor& input, std::initializer_list<OptionalTensor> parameters) {
  for (const OptionalTensor& parameter : parameters) {
    TORCH_CHECK(!IsGiven(parameter) || (parameter->dim() == 1 && parameter->size(0) == input.size(1)),
                "Expected a norm's parameters to have ", input.size(1), " elements, but got sizes ",
                parameter->sizes());
  }
}

// A device that lacks the chosen variant uses the other.
bool TryLayerNormKernel(const Tensor& out, const Tensor& means, const Tensor& inverse_deviations, const Tensor& input,
                        const Tensor& weight, const Tensor& bias, double eps) {
  const auto is_flat = [](const Tensor& tensor) { return !tensor.defined() || tensor.is_contiguous(); };
  if (input.numel() == 0 || !is_flat(input) || !is_flat(weight) || !is_flat(bias)) return false;
  const int64_t rows = means.numel(), columns = input.numel() / rows;
  const auto matrix = [&](const Tensor& tensor) { return Shaped(tensor, {rows, columns}, {columns, 1}); };
  const auto line = [](const Tensor& tensor, int64_t length) { return Shaped(tensor, {length}, {1}); };
  const auto try_variant = [&]<class Variant>(Variant) {
    return TryNamedKernel<Variant>({.out = matrix(out),
                                    .mean = line(means, rows),
                                    .inverse_deviation = line(inverse_deviations, rows),
                                    .input = matrix(input),
                                    .weight = line(weight, columns),
                                    .bias = line(bias, columns)},
                                   {.epsilon = eps});
  };
  if (compatible_kernels) {
    return try_variant(kernels::LayerNormCompatible{}) || try_variant(kernels::LayerNorm{});
  }
  return try_variant(kernels::LayerNorm{}) || try_variant(kernels::LayerNormCompatible{});
}

// Whether the current device takes a typical call. It launches nothing.
template <class Variant>
bool TakesLayerNorm() {
  const int64_t sizes[] = {256, 256};
  const int64_t strides[] = {256, 1};
  const npukit_operand matrix = {NPUKIT_FLOAT32, 2, sizes, strides};
  const npukit_operand line = {NPUKIT_FLOAT32, 1, sizes, strides + 1};
  const npukit_operand operands[] = {matrix, line, line, matrix, line, line};
  return runtime::PrepareKernel(DeviceOf(-1), kernels::Request(Variant{}, {}).With(operands)) != nullptr;
}

// For the compiler, which fuses layer norm with its neighbours where it would be a program anyway.
TORCH_LIBRARY_FRAGMENT(npukit, m) {
  m.def("_has_layer_norm_kernel() -> bool", [] {
    return Translated(
        [] { return TakesLayerNorm<kernels::LayerNorm>() || TakesLayerNorm<kernels::LayerNormCompatible>(); });
  });
}

// Batches, groups, the channels of a group, and places.
Tensor Grouped(const Tensor& tensor, int64_t groups, int64_t places) {
  return tensor.reshape({tensor.size(0), groups, tensor.size(1) / groups, places});
}

Place AtChannel(Rowwise& k, const Tensor& parameter, const Tensor& grouped) {
  return k.At(parameter, {k.axis(1) * grouped.size(2) + k.axis(2)});
}

}  // namespace

Triple LayerNorm(const Tensor& input, IntArrayRef shape, const OptionalTensor& weight, const OptionalTensor& bias,
                 double eps) {
  at::native::_check_layer_norm_inputs(input, shape, weight.value_or(Tensor()), bias.value_or(Tensor()));
  const Dims dims = DimRange(input.dim() - shape.size(), input.dim());
  const Tensor out = NewTensor(input.sizes(), input.options());
  const Tensor means = NewTensor(ReducedSizes(input, dims, true), ParameterOptions(input, {weight, bias}));
  const Tensor inverse_deviations = NewLike(means);
  if (TryLayerNormKernel(out, means, inverse_deviations, input, weight.value_or(Tensor()), bias.value_or(Tensor()),
                         eps)) {
    return {out, means, inverse_deviations};
  }
  Rowwise k(input, dims, input.scalar_type());
  const Value x = k.Load(input), size = k.RowSize(), mean = k.Sum(x) / maximum(size, 1), centred = x - mean;
  const Value inverse_deviation = 1 / sqrt(k.Sum(centred * centred) / size + k.Parameter(eps));
  Value y = centred * inverse_deviation;
  if (IsGiven(weight)) y = y * k.Load(*weight);
  k.Store(out, IsGiven(bias) ? y + k.Load(*bias) : y);
  k.Store(means, mean);
  k.Store(inverse_deviations, inverse_deviation);
  k.Launch();
  return {out, means, inverse_deviations};
}

Triple LayerNormBackward(const Tensor& grad, const Tensor& input, IntArrayRef shape, const Tensor& mean,
                         const Tensor& inverse_deviation, const OptionalTensor& weight, const OptionalTensor& bias,
                         std::array<bool, 3> wanted) {
  const int64_t rows = input.dim() - shape.size();
  const at::DimVector statistics = ReducedSizes(input, DimRange(rows, input.dim()), true);
  const Tensor means = mean.reshape(statistics), scales = inverse_deviation.reshape(statistics);
  Tensor grad_input, grad_weight, grad_bias;
  if (wanted[0]) {
    grad_input = NewTensor(input.sizes(), input.options());
    Rowwise k(input, DimRange(rows, input.dim()), input.scalar_type());
    const Value x = k.Load(input), scale = k.Load(scales), normalised = (x - k.Load(means)) * scale, g = k.Load(grad);
    k.Store(grad_input, NormalisedGradient(k, IsGiven(weight) ? g * k.Load(*weight) : g, normalised, scale));
    k.Launch();
  }
  if (wanted[1] || wanted[2]) {
    const at::TensorOptions options = ParameterOptions(input, {weight, bias});
    Rowwise k(input, DimRange(0, rows), input.scalar_type());
    const Value g = k.Load(grad), x = k.Load(input), centred = x - k.Load(means), term = g * centred * k.Load(scales);
    if (wanted[1]) k.Output(grad_weight = NewTensor(shape, options), k.Sum(term));
    if (wanted[2]) k.Output(grad_bias = NewTensor(shape, options), k.Sum(g));
    k.Launch();
  }
  return {grad_input, grad_weight, grad_bias};
}

// The CPU has no kernel for this op or its gradient to fall back to, so other ops stand in for a declined program.
std::tuple<Tensor, Tensor> RmsNorm(const Tensor& input, IntArrayRef shape, const OptionalTensor& weight,
                                   std::optional<double> given_eps) {
  at::native::_check_layer_norm_inputs(input, shape, weight.value_or(Tensor()), Tensor());
  TORCH_CHECK_NOT_IMPLEMENTED(input.is_floating_point(), "\"rms_norm\" not implemented for '", input.scalar_type(),
                              "'");
  const Dims dims = DimRange(input.dim() - shape.size(), input.dim());
  const at::DimVector statistics = ReducedSizes(input, dims, true);
  const ScalarType wide = Widened(input.scalar_type());
  const double eps = given_eps.value_or(wide == at::kDouble ? DBL_EPSILON : FLT_EPSILON);
  try {
    const Tensor out = NewTensor(input.sizes(), input.options());
    const Tensor scales = NewTensor(statistics, input.options().dtype(wide));
    Rowwise k(input, dims, input.scalar_type());
    const Value x = k.Load(input), mean = k.Sum(x * x) / k.RowSize(), scale = 1 / sqrt(mean + k.Parameter(eps));
    const Value y = x * scale;
    k.Store(out, IsGiven(weight) ? y * k.LoadAs(k.At(*weight), y.type()) : y);
    k.Store(scales, scale);
    k.Launch();
    return {out, scales};
  } catch (const Declined&) {
    const Tensor x = input.to(wide), sums = x.mul(x).sum_to_size(statistics);
    const Tensor scales = sums.div(c10::multiply_integers(shape)).add(eps).rsqrt(), y = x.mul(scales);
    return {(IsGiven(weight) ? y.mul(*weight) : y).to(input.dtype()).contiguous(), scales};
  }
}

std::tuple<Tensor, Tensor> RmsNormBackward(const Tensor& grad, const Tensor& input, IntArrayRef shape,
                                           const Tensor& scales, const OptionalTensor& weight,
                                           std::array<bool, 2> wanted) {
  const int64_t rows = input.dim() - shape.size();
  Tensor grad_input, grad_weight;
  try {
    Require(input.scalar_type(), vm::kFloats);
    if (wanted[0]) {
      Rowwise k(input, DimRange(rows, input.dim()), input.scalar_type());
      const Value scale = k.Load(scales), y = k.Load(input) * scale, given = k.Load(grad);
      const Value g = IsGiven(weight) ? given * k.LoadAs(k.At(*weight), y.type()) : given, slope = k.Sum(g * y);
      k.Store(grad_input = NewTensor(input.sizes(), input.options()), (g - y * (slope / k.RowSize())) * scale);
      k.Launch();
    }
    if (wanted[1]) {
      Rowwise k(input, DimRange(0, rows), input.scalar_type());
      const Value g = k.Load(grad), term = g * k.Load(input);
      k.Output(grad_weight = NewTensor(shape, weight->options()), k.Sum(term * k.Load(scales)));
      k.Launch();
    }
  } catch (const Declined&) {
    const Tensor y = input.mul(scales), given = grad.to(y.dtype()), g = IsGiven(weight) ? given.mul(*weight) : given;
    const Tensor slope = g.mul(y).sum_to_size(scales.sizes()).div(c10::multiply_integers(shape));
    if (wanted[0]) grad_input = g.sub(y.mul(slope)).mul(scales).to(input.dtype());
    if (wanted[1]) grad_weight = given.mul(y).sum_to_size(shape).to(weight->dtype());
  }
  return {grad_input, grad_weight};
}

Triple BatchNorm(const Tensor& input, const OptionalTensor& weight, const OptionalTensor& bias,
                 const OptionalTensor& running_mean, const OptionalTensor& running_var, bool training, double momentum,
                 double eps) {
  TORCH_CHECK_VALUE(IsGiven(running_mean) == IsGiven(running_var),
                    "running_mean and running_var must either both be None or neither be None");
  TORCH_CHECK(training || IsGiven(running_mean), "running_mean must be defined in evaluation mode");
  TORCH_CHECK(!training || input.numel() > 0,
              "input tensor must have at least one element, but got input_sizes = ", input.sizes());
  CheckChannels(input, {weight, bias, running_mean, running_var});
  const Tensor out = NewTensor(input.sizes(), input.options().memory_format(input.suggest_memory_format()));
  const Tensor means =
      NewTensor({training ? input.size(1) : 0}, ParameterOptions(input, {weight, bias, running_mean, running_var}));
  const Tensor inverse_deviations = NewLike(means);
  Rowwise k(input, AcrossChannel(input), input.scalar_type());
  const Value x = k.Load(input), size = k.RowSize();
  const Value mean = training ? k.Sum(x) / size : PerChannel(k, running_mean);
  const Value variance = training ? k.code.Welford(x) / size : PerChannel(k, running_var);
  const Value inverse_deviation = 1 / sqrt(variance + k.Parameter(eps)),
              scale = inverse_deviation * PerChannel(k, weight, 1);
  const Value shift = PerChannel(k, bias);
  k.Store(out, fma(x - mean, scale, shift));
  if (training) {
    k.Output(means, mean);
    k.Output(inverse_deviations, inverse_deviation);
  }
  if (training && IsGiven(running_mean)) {
    const Value rate = k.Parameter(momentum);
    k.Output(*running_mean, rate * mean + (1 - rate) * PerChannel(k, running_mean));
    k.Output(*running_var, rate * variance * size / (size - 1) + (1 - rate) * PerChannel(k, running_var));
  }
  k.Launch();
  return {out, means, inverse_deviations};
}

Triple BatchNormBackward(const Tensor& grad, const Tensor& input, const OptionalTensor& weight,
                         const OptionalTensor& running_mean, const OptionalTensor& running_var,
                         const OptionalTensor& saved_mean, const OptionalTensor& saved_inverse_deviation, bool training,
                         double eps, std::array<bool, 3> wanted) {
  const at::TensorOptions options = ParameterOptions(input, {weight});
  Rowwise k(input, AcrossChannel(input), input.scalar_type());
  const Value g = k.Load(grad), x = k.Load(input), mean = PerChannel(k, training ? saved_mean : running_mean);
  const Value spread = PerChannel(k, training ? saved_inverse_deviation : running_var);
  const Value inverse_deviation = training ? spread : 1 / sqrt(spread + k.Parameter(eps));
  const Value normalised = (x - mean) * inverse_deviation, scale = inverse_deviation * PerChannel(k, weight, 1);
  const Value total = k.Sum(g), slope = k.Sum(g * normalised), size = k.RowSize();
  Tensor grad_input, grad_weight, grad_bias;
  if (wanted[0]) {
    grad_input = NewTensor(input.sizes(), input.options().memory_format(input.suggest_memory_format()));
    k.Store(grad_input, (training ? g - total / size - normalised * (slope / size) : g) * scale);
  }
  if (wanted[1]) k.Output(grad_weight = NewTensor({input.size(1)}, options), slope);
  if (wanted[2]) k.Output(grad_bias = NewTensor({input.size(1)}, options), total);
  k.Launch();
  return {grad_input, grad_weight, grad_bias};
}

Triple BatchNorm(const Tensor& input, const OptionalTensor& weight, const OptionalTensor& bias, Tensor& running_mean,
                 Tensor& running_var, bool training, double momentum, double eps) {
  return BatchNorm(input, weight, bias, OptionalTensor(running_mean), OptionalTensor(running_var), training, momentum,
                   eps);
}

Triple BatchNorm(const Tensor& input, const OptionalTensor& weight, const OptionalTensor& bias, bool training,
                 double momentum, double eps) {
  return BatchNorm(input, weight, bias, OptionalTensor(), OptionalTensor(), training, momentum, eps);
}

Triple GroupNorm(const Tensor& input, const OptionalTensor& weight, const OptionalTensor& bias, int64_t batches,
                 int64_t, int64_t places, int64_t groups, double eps) {
  TORCH_CHECK(groups > 0 && input.size(1) % groups == 0,
              "Expected number of channels in input to be divisible by num_groups, but got input of shape ",
              input.sizes(), " and num_groups=", groups);
  CheckChannels(input, {weight, bias});
  const Tensor out = NewTensor(input.sizes(), input.options().memory_format(input.suggest_memory_format()));
  const Tensor means = NewTensor({batches, groups}, ParameterOptions(input, {weight, bias})),
               inverse_deviations = NewLike(means);
  const Tensor grouped = Grouped(input, groups, places);
  Rowwise k(grouped, DimRange(2, 4), input.scalar_type());
  const Value x = k.Load(grouped), size = k.RowSize(), mean = k.Sum(x) / maximum(size, 1), centred = x - mean;
  const Value inverse_deviation = 1 / sqrt(k.Sum(centred * centred) / size + k.Parameter(eps));
  Value y = centred * inverse_deviation;
  if (IsGiven(weight)) y = y * k.Load(AtChannel(k, *weight, grouped));
  k.Store(out.view(grouped.sizes()), IsGiven(bias) ? y + k.Load(AtChannel(k, *bias, grouped)) : y);
  k.Output(means, mean);
  k.Output(inverse_deviations, inverse_deviation);
  k.Launch();
  return {out, means, inverse_deviations};
}

Triple GroupNormBackward(const Tensor& grad, const Tensor& input, const Tensor& mean, const Tensor& inverse_deviation,
                         const OptionalTensor& weight, int64_t batches, int64_t channels, int64_t places,
                         int64_t groups, std::array<bool, 3> wanted) {
  const Tensor grouped = Grouped(input, groups, places), grads = Grouped(grad, groups, places);
  const Tensor means = mean.reshape({batches, groups, 1, 1}), scales = inverse_deviation.reshape(means.sizes());
  const auto normalised = [&](Rowwise& k) {
    const Value x = k.Load(grouped), centred = x - k.Load(means);
    return centred * k.Load(scales);
  };
  Tensor grad_input, grad_weight, grad_bias;
  if (wanted[0]) {
    grad_input = NewTensor(input.sizes(), input.options().memory_format(input.suggest_memory_format()));
    Rowwise k(grouped, DimRange(2, 4), input.scalar_type());
    const Value g = k.Load(grads), scaled = IsGiven(weight) ? g * k.Load(AtChannel(k, *weight, grouped)) : g,
                y = normalised(k);
    k.Store(grad_input.view(grouped.sizes()), NormalisedGradient(k, scaled, y, k.Load(scales)));
    k.Launch();
  }
  if (wanted[1] || wanted[2]) {
    const at::TensorOptions options = ParameterOptions(input, {weight});
    Rowwise k(grouped, 0b1001, input.scalar_type());
    const Value g = k.Load(grads), slope = k.Sum(g * normalised(k)), total = k.Sum(g);
    if (wanted[1]) k.Store(AtChannel(k, grad_weight = NewTensor({channels}, options), grouped), slope);
    if (wanted[2]) k.Store(AtChannel(k, grad_bias = NewTensor({channels}, options), grouped), total);
    k.Launch();
  }
  return {grad_input, grad_weight, grad_bias};
}

}  // namespace npukit::aten

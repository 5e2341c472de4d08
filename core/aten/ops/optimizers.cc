// The fused optimizers: one pass over each parameter, and no wait for a gradient scaler's flag.
#include "core/aten/ops/strands.h"

namespace npukit::aten {
namespace {

// A number, or a tensor that holds one.
struct Rate {
  Rate(double number) : number(number) {}
  Rate(const Tensor& tensor) : tensor(tensor) {}

  double number = 0;
  Tensor tensor;
};

// The most parameters in a launch. Adam's has up to 14 buffers.
constexpr size_t kMostParameters = 4;

// The update of one parameter, in its strand of a kernel.
class Step {
 public:
  Step(const Strand& strand, const Tensor& parameter, const Tensor& grad, bool maximize, const OptionalTensor& scale,
       const OptionalTensor& overflowed)
      : type(vm::ValueType(Require(parameter.scalar_type(), vm::kFloats))),
        weight(strand.Load(parameter)),
        gradient(strand.Load(grad)),
        strand_(strand),
        proceeds_(strand.inside) {
    if (IsGiven(overflowed)) {
      const Value is_finite = Single(*overflowed, type) != 1;
      proceeds_ = proceeds_ ? proceeds_ & is_finite : is_finite;
    }
    if (IsGiven(scale)) Update(grad, gradient = gradient / Single(*scale, type));
    if (maximize) gradient = -gradient;
  }

  Value Real(double value, DType as) { return strand_.k.Real(value, as); }
  Value Single(const Tensor& tensor, DType as) {
    TORCH_CHECK(tensor.numel() == 1, "Expected a tensor of one element, but got sizes ", tensor.sizes());
    return tensor.is_cpu() ? strand_.k.Number(tensor.item(), as) : strand_.k.LoadAs({tensor, {}}, as);
  }
  Value Of(const Rate& rate) { return rate.tensor.defined() ? Single(rate.tensor, type) : Real(rate.number, type); }
  Value Load(const Tensor& tensor) { return strand_.Load(tensor); }
  void Update(const Tensor& tensor, Value value) { strand_.k.Store(strand_.At(tensor), value, proceeds_); }

  const DType type;
  Value weight, gradient;

 private:
  const Strand strand_;
  Value proceeds_;
};

// Parameters are updated a few at a time, so none may be declined once the first has changed.
void CheckLists(at::TensorList parameters, std::initializer_list<at::TensorList> others) {
  for (const at::TensorList list : others) {
    TORCH_CHECK(list.size() == parameters.size(), "Expected ", parameters.size(), " tensors in each list, but got ",
                list.size());
  }
  for (const Tensor& parameter : parameters) {
    Require(parameter.scalar_type(), vm::kFloats & DeviceOf(parameter.get_device()).info.dtypes);
    if (parameter.dim() > NPUKIT_MAX_RANK) throw Declined("a parameter has more dimensions than a program has");
  }
}

// Calls `update(step, position)` for each parameter. `lists` are the parameters, their gradients, and all the state
// that has their shapes.
template <class Update>
void ForEachParameter(std::initializer_list<at::TensorList> lists, bool maximize, const OptionalTensor& scale,
                      const OptionalTensor& overflowed, const Update& update) {
  const at::TensorList parameters = lists.begin()[0];
  const at::TensorList grads = lists.begin()[1];
  const bool shares =
      !parameters.empty() && IsOnDiscreteDevice(parameters[0]) && AreIndependent({parameters.vec(), grads.vec()}, {});
  for (const Positions& group : GroupForLaunches(lists, shares ? kMostParameters : 1)) {
    StrandKernel k(parameters, group, false);
    for (const size_t i : group) {
      Step step(k.StrandOf(parameters[i]), parameters[i], grads[i], maximize, scale, overflowed);
      update(step, i);
    }
    k.Launch();
  }
}

void Adam(bool decoupled, at::TensorList parameters, at::TensorList grads, at::TensorList means, at::TensorList squares,
          at::TensorList peaks, at::TensorList steps, const Rate& rate, double beta1, double beta2, double decay,
          double eps, bool amsgrad, bool maximize, const OptionalTensor& scale, const OptionalTensor& overflowed) {
  CheckLists(parameters, {grads, means, squares, steps, amsgrad ? peaks : steps});
  const std::initializer_list<at::TensorList> lists = {parameters, grads, means, squares, amsgrad ? peaks : squares};
  ForEachParameter(lists, maximize, scale, overflowed, [&](Step& k, size_t i) {
    const auto number = [&](double value) { return k.Real(value, k.type); };
    const Value lr = k.Of(rate), count = k.Single(steps[i], k.type);
    // 1 - beta^count, without the cancellation.
    const auto correction = [&](double beta) { return -vm::Apply(NPUKIT_OP_EXPM1, count * number(std::log(beta))); };
    if (decay != 0 && decoupled) k.weight = k.weight * (1 - lr * number(decay));
    if (decay != 0 && !decoupled) k.gradient = fma(k.weight, number(decay), k.gradient);
    const Value g = k.gradient, before = k.Load(means[i]), mean = fma(g - before, number(1 - beta1), before);
    Value square = k.Load(squares[i]) * number(beta2);
    square = fma(g * g, number(1 - beta2), square);
    k.Update(means[i], mean);
    k.Update(squares[i], square);
    if (amsgrad) k.Update(peaks[i], square = maximum(k.Load(peaks[i]), square));
    const Value unbias = 1 / sqrt(correction(beta2)), spread = fma(sqrt(square), unbias, number(eps));
    k.Update(parameters[i], fma(mean / spread, -lr / correction(beta1), k.weight));
  });
}

void Sgd(at::TensorList parameters, at::TensorList grads, at::TensorList buffers, double decay, double momentum,
         const Rate& rate, double dampening, bool nesterov, bool maximize, bool is_first, const OptionalTensor& scale,
         const OptionalTensor& overflowed) {
  CheckLists(parameters, {grads, momentum == 0 ? grads : buffers});
  const std::initializer_list<at::TensorList> lists = {parameters, grads, momentum == 0 ? grads : buffers};
  ForEachParameter(lists, maximize, scale, overflowed, [&](Step& k, size_t i) {
    Value g = decay == 0 ? k.gradient : fma(k.weight, k.Real(decay, k.type), k.gradient);
    if (momentum != 0) {
      const Value keep = k.Real(momentum, k.type), added = g * k.Real(is_first ? 1 : 1 - dampening, k.type);
      const Value velocity = is_first ? added : fma(k.Load(buffers[i]), keep, added);
      k.Update(buffers[i], velocity);
      g = nesterov ? fma(velocity, keep, g) : velocity;
    }
    k.Update(parameters[i], fma(g, -k.Of(rate), k.weight));
  });
}

void Adagrad(at::TensorList parameters, at::TensorList grads, at::TensorList sums, at::TensorList steps,
             const Rate& rate, double rate_decay, double decay, double eps, bool maximize, const OptionalTensor& scale,
             const OptionalTensor& overflowed) {
  CheckLists(parameters, {grads, sums, steps});
  const std::initializer_list<at::TensorList> lists = {parameters, grads, sums};
  ForEachParameter(lists, maximize, scale, overflowed, [&](Step& k, size_t i) {
    const Value g = decay == 0 ? k.gradient : fma(k.weight, k.Real(decay, k.type), k.gradient);
    const Value sum = fma(g, g, k.Load(sums[i])), spread = sqrt(sum) + k.Real(eps, k.type);
    const Value before = k.Single(steps[i], k.type) - 1, slowing = fma(before, k.Real(rate_decay, k.type), 1);
    k.Update(sums[i], sum);
    const Value lr = k.Of(rate) / slowing;
    k.Update(parameters[i], k.weight - lr * g / spread);
  });
}

}  // namespace

#define NPUKIT_ADAM(Name, decoupled, RateType)                                                                        \
  void Name(at::TensorList parameters, at::TensorList grads, at::TensorList means, at::TensorList squares,            \
            at::TensorList peaks, at::TensorList steps, RateType rate, double beta1, double beta2, double decay,      \
            double eps, bool amsgrad, bool maximize, const OptionalTensor& scale, const OptionalTensor& overflowed) { \
    Adam(decoupled, parameters, grads, means, squares, peaks, steps, rate, beta1, beta2, decay, eps, amsgrad,         \
         maximize, scale, overflowed);                                                                                \
  }
#define NPUKIT_OPTIMIZERS(RateType)                                                                             \
  NPUKIT_ADAM(FusedAdam, false, RateType)                                                                       \
  NPUKIT_ADAM(FusedAdamW, true, RateType)                                                                       \
  void FusedAdagrad(at::TensorList parameters, at::TensorList grads, at::TensorList sums, at::TensorList steps, \
                    RateType rate, double rate_decay, double decay, double eps, bool maximize,                  \
                    const OptionalTensor& scale, const OptionalTensor& overflowed) {                            \
    Adagrad(parameters, grads, sums, steps, rate, rate_decay, decay, eps, maximize, scale, overflowed);         \
  }                                                                                                             \
  void FusedSgd(at::TensorList parameters, at::TensorList grads, at::TensorList buffers, double decay,          \
                double momentum, RateType rate, double dampening, bool nesterov, bool maximize, bool is_first,  \
                const OptionalTensor& scale, const OptionalTensor& overflowed) {                                \
    Sgd(parameters, grads, buffers, decay, momentum, rate, dampening, nesterov, maximize, is_first, scale,      \
        overflowed);                                                                                            \
  }

NPUKIT_OPTIMIZERS(double)
NPUKIT_OPTIMIZERS(const Tensor&)

}  // namespace npukit::aten

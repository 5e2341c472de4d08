// Loss functions.
#include <ATen/core/Reduction.h>

#include "core/aten/launch/rowwise.h"
#include "core/aten/ops/common.h"

namespace npukit::aten {
namespace {

// The class of each target, over a kernel whose axes are the target's.
struct Label {
  Label(Kernel& k, const Tensor& scores, const Tensor& target, const Tensor& weights, int64_t ignored) {
    TORCH_CHECK(!weights.defined() || weights.dtype() == scores.dtype(), "expected scalar type ", scores.scalar_type(),
                " but found ", weights.scalar_type());
    const int dim = scores.dim() > 1;
    const Value index = k.Load(target);
    counts = k.Check(index, scores.size(dim), index != k.Integer(ignored));
    weight = weights.defined() ? k.Load(k.At(weights, {index}), counts) : cast(counts, ValueTypeOf(scores));
    at = k.axes(0, scores.dim() - 1);
    at.insert(at.begin() + dim, index);
  }

  Value counts, weight;
  Subscripts at;  // Of its score.
};

void NegativeLogLikelihood(const Tensor& scores, const Tensor& target, const Tensor& weights, int64_t reduction,
                           int64_t ignored, const Tensor& out, const Tensor& total_weight) {
  Require(scores.scalar_type(), vm::kFloats);
  const bool reduces = reduction != at::Reduction::None || scores.dim() == 1;
  Kernel k(scores, target.sizes(), reduces ? DimsOf(target) : 0);
  const Label label(k, scores, target, weights, ignored);
  const Value loss = 0 - k.Load(k.At(scores, label.at), label.counts) * label.weight;
  if (reduces) {
    const Value total = k.Sum(label.weight);
    k.Store(out, reduction == at::Reduction::Mean ? k.Sum(loss) / total : k.Sum(loss));
    k.Store(total_weight, total);
  } else {
    k.Store(out, loss);
    Zero(const_cast<Tensor&>(total_weight));
  }
  k.Launch();
}

void NegativeLogLikelihoodBackward(const Tensor& grad, const Tensor& scores, const Tensor& target,
                                   const Tensor& weights, int64_t reduction, int64_t ignored,
                                   const Tensor& total_weight, Tensor grad_input) {
  Zero(grad_input);
  Kernel k(scores, target.sizes());
  const Label label(k, scores, target, weights, ignored);
  const Value slope = -label.weight * k.Load(grad);
  k.Store(k.At(grad_input, label.at), reduction == at::Reduction::Mean ? slope / k.Load(total_weight) : slope,
          label.counts);
  k.Launch();
}

Tensor OrUndefined(at::OptionalTensorRef tensor) { return tensor.has_value() ? *tensor : Tensor(); }

}  // namespace

void NllLoss(const Tensor& self, const Tensor& target, at::OptionalTensorRef weight, int64_t reduction, int64_t ignored,
             const Tensor& out, const Tensor& total_weight) {
  NegativeLogLikelihood(self, target, OrUndefined(weight), reduction, ignored, out, total_weight);
}

void NllLossBackward(const Tensor& grad, const Tensor& self, const Tensor& target, at::OptionalTensorRef weight,
                     int64_t reduction, int64_t ignored, const Tensor& total_weight, const Tensor& grad_input) {
  NegativeLogLikelihoodBackward(grad, self, target, OrUndefined(weight), reduction, ignored, total_weight, grad_input);
}

std::tuple<Tensor, Tensor> NllLoss2d(const Tensor& self, const Tensor& target, const OptionalTensor& weight,
                                     int64_t reduction, int64_t ignored) {
  TORCH_CHECK(self.dim() == 4 && target.dim() == 3,
              "only batches of spatial inputs (4D) and targets (3D) are supported, but got sizes ", self.sizes(),
              " and ", target.sizes());
  TORCH_CHECK(target.size(0) == self.size(0) && target.sizes().slice(1) == self.sizes().slice(2),
              "size mismatch (got input: ", self.sizes(), " , target: ", target.sizes());
  TORCH_CHECK(target.scalar_type() == at::kLong || target.scalar_type() == at::kByte,
              "expected scalar type Long but found ", target.scalar_type());
  TORCH_CHECK(!IsGiven(weight) || weight->sizes() == IntArrayRef(self.sizes()[1]),
              "weight tensor should be defined either for all or no classes");
  const Tensor out = NewTensor(reduction == at::Reduction::None ? target.sizes() : IntArrayRef(), self.options());
  const Tensor total_weight = NewTensor({}, self.options());
  NegativeLogLikelihood(self, target, weight.value_or(Tensor()), reduction, ignored, out, total_weight);
  return {out, total_weight};
}

Tensor NllLoss2dBackward(const Tensor& grad, const Tensor& self, const Tensor& target, const OptionalTensor& weight,
                         int64_t reduction, int64_t ignored, const Tensor& total_weight) {
  const Tensor grad_input = NewTensor(self.sizes(), self.options());
  NegativeLogLikelihoodBackward(grad, self, target, weight.value_or(Tensor()), reduction, ignored, total_weight,
                                grad_input);
  return grad_input;
}

}  // namespace npukit::aten

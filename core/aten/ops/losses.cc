// Losses whose targets are classes.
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

// Over the samples and their classes.
class Margins : public Kernel {
 public:
  Margins(const Tensor& self, const Tensor& target, const Scalar& p, const Scalar& margin,
          const OptionalTensor& weights, bool reduces)
      : Kernel(self, {self.dim() == 2 ? self.size(0) : 1, self.dim() ? self.size(-1) : 1}, reduces ? 3 : 2),
        classes(self.dim() ? self.size(-1) : 1) {
    TORCH_CHECK(p.equal(1) || p.equal(2), "only p == 1 and p == 2 supported");
    TORCH_CHECK(self.dim() <= 2 && classes > 0,
                "Expected non-empty vector or matrix with optional 0-dim batch size, but got: ", self.sizes());
    const int64_t samples = self.dim() == 2 ? self.size(0) : 1;
    TORCH_CHECK(target.dim() <= 1 && target.numel() == samples, "inconsistent target size, expected ", samples,
                " but got ", target.sizes());
    TORCH_CHECK(target.scalar_type() == at::kLong, "expected scalar type Long but found ", target.scalar_type());
    TORCH_CHECK(!IsGiven(weights) || (weights->dim() <= 1 && weights->numel() == classes),
                "inconsistent weight size, expected ", classes, " but got ", weights->sizes());
    const DType type = vm::ValueType(Require(self.scalar_type(), vm::kFloats));
    const Value label = Load(At(target, {axis(0)})), valid = Check(label, classes);
    const Value right = Load(self.dim() == 2 ? At(self, {axis(0), label}) : At(self, {label}), valid);
    is_label = Index(axis(1)) == label;
    const Value lead = Number(margin, type) - right;
    gap = where(is_label, 0, maximum(lead + Load(self), 0));
    weight = IsGiven(weights) ? Load(At(*weights, {label}), valid) : code.Cast(1, type);
    weight = weight / Real(classes, type);
  }

  const int64_t classes;
  Value is_label, gap, weight;
};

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

Tensor MultiMargin(const Tensor& self, const Tensor& target, const Scalar& p, const Scalar& margin,
                   const OptionalTensor& weight, int64_t reduction) {
  const bool reduces = reduction != at::Reduction::None || target.dim() == 0;
  Margins k(self, target, p, margin, weight, reduces);
  const Tensor out = NewTensor(reduces ? IntArrayRef() : target.sizes(), self.options());
  const Value sum = k.Sum((p.equal(2) ? k.gap * k.gap : k.gap) * k.weight);
  k.Store(k.At(out, {k.axis(0)}), reduction == at::Reduction::Mean ? sum / k.Real(target.numel(), sum.type()) : sum);
  k.Launch();
  return out;
}

Tensor MultiMarginBackward(const Tensor& grad, const Tensor& self, const Tensor& target, const Scalar& p,
                           const Scalar& margin, const OptionalTensor& weight, int64_t reduction) {
  Margins k(self, target, p, margin, weight, false);
  const Tensor out = NewTensor(self.sizes(), self.options());
  Value slope = k.weight * k.Load(k.At(grad, {k.axis(0)}));
  if (reduction == at::Reduction::Mean) slope = slope / k.Real(target.numel(), slope.type());
  slope = slope * (p.equal(2) ? 2 * k.gap : k.gap > 0);
  k.Store(out, where(k.is_label, -k.Sum(slope), slope));
  k.Launch();
  return out;
}

}  // namespace npukit::aten

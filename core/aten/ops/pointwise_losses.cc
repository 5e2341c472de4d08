// Losses that compare each element with its target. The terms and their mean are one launch.
#include <ATen/ExpandUtils.h>
#include <ATen/TensorIterator.h>
#include <ATen/core/Reduction.h>

#include "core/aten/ops/common.h"

namespace npukit::aten {
namespace {

class Loss : public Kernel {
 public:
  // Of the terms. The iterator, which has the result's layout if that is not reduced, makes the checks.
  Loss(const at::TensorIteratorBase& layout, const Tensor& self, const Tensor& target, int64_t reduction)
      : Loss(at::infer_size_dimvector(self.sizes(), target.sizes()), layout.common_dtype(), self, target, reduction,
             reduction != at::Reduction::None) {}

  Loss(IntArrayRef sizes, ScalarType common, const Tensor& self, const Tensor& target, int64_t reduction, bool reduces)
      : Kernel(IsNpu(self) ? self : target, sizes, reduces ? ~Dims{0} : 0),
        type(vm::ValueType(Require(common, vm::kFloats))),
        x(LoadAs(At(self), type)),
        y(LoadAs(At(target), type)),
        divisor_(reduction == at::Reduction::Mean ? Real(c10::multiply_integers(sizes), type) : Value{}),
        reduces_(reduces) {}

  Value Weighted(Value term, const OptionalTensor& weight) {
    return IsGiven(weight) ? term * LoadAs(At(*weight), type) : term;
  }

  void Finish(const Tensor& out, Value term) {
    if (reduces_) term = Sum(term);
    Store(out, divisor_ ? term / divisor_ : term);
    Launch();
  }

  const DType type;
  const Value x, y;

 private:
  const Value divisor_;
  const bool reduces_;
};

// For an op that torch has no meta() for, whose result is shaped like `self`.
template <class Term>
Tensor Forward(const Tensor& self, const Tensor& target, int64_t reduction, const Term& term) {
  if (self.sizes() != target.sizes() || self.dtype() != target.dtype()) {
    throw Declined("its target differs from its input in sizes or dtype");
  }
  const bool reduces = reduction != at::Reduction::None;
  const Tensor out = reduces ? NewTensor({}, self.options()) : NewLike(self);
  Loss k(self.sizes(), self.scalar_type(), self, target, reduction, reduces);
  k.Finish(out, term(k));
  return out;
}

template <class Slope>
Tensor Backward(const Tensor& grad, const Tensor& self, const Tensor& target, int64_t reduction, const Slope& slope) {
  const at::DimVector sizes = at::infer_size_dimvector(self.sizes(), target.sizes());
  const Tensor out = self.sizes() == IntArrayRef(sizes) ? NewLike(self) : NewTensor(sizes, self.options());
  Loss k(sizes, self.scalar_type(), self, target, reduction, false);
  k.Finish(out, k.Weighted(slope(k), grad));
  return out;
}

Value Softplus(Value x) {
  const Value tail = log1p(exp(-abs(x)));
  return maximum(x, 0) + tail;
}

}  // namespace

void SquaredError(const at::TensorIteratorBase& layout, const Tensor& self, const Tensor& target, int64_t reduction,
                  const Tensor& out) {
  Loss k(layout, self, target, reduction);
  const Value gap = k.x - k.y;
  k.Finish(out, gap * gap);
}

Tensor SquaredErrorBackward(const Tensor& grad, const Tensor& self, const Tensor& target, int64_t reduction) {
  return Backward(grad, self, target, reduction, [](Loss& k) { return 2 * (k.x - k.y); });
}

void SmoothL1(const at::TensorIteratorBase& layout, const Tensor& self, const Tensor& target, int64_t reduction,
              double beta, const Tensor& out) {
  Loss k(layout, self, target, reduction);
  const Value gap = abs(k.x - k.y), width = k.Real(beta, k.type), near = 0.5 * gap * gap / width;
  k.Finish(out, where(gap < width, near, gap - 0.5 * width));
}

Tensor SmoothL1Backward(const Tensor& grad, const Tensor& self, const Tensor& target, int64_t reduction, double beta) {
  return Backward(grad, self, target, reduction, [&](Loss& k) {
    const Value gap = k.x - k.y, width = k.Real(beta, k.type), sloped = where(gap >= width, 1, gap / width);
    return where(gap <= -width, -1, sloped);
  });
}

Tensor HuberLoss(const Tensor& self, const Tensor& target, int64_t reduction, double delta) {
  TORCH_CHECK(delta > 0, "huber_loss does not support non-positive values for delta.");
  const ScalarType common = c10::promoteTypes(self.scalar_type(), target.scalar_type());
  const at::DimVector sizes = at::infer_size_dimvector(self.sizes(), target.sizes());
  return Forward(Converted(self, common).expand(sizes), Converted(target, common).expand(sizes), reduction,
                 [&](Loss& k) {
                   const Value gap = abs(k.x - k.y), limit = k.Real(delta, k.type), near = 0.5 * gap * gap;
                   return where(gap < limit, near, limit * (gap - 0.5 * limit));
                 });
}

Tensor HuberLossBackward(const Tensor& grad, const Tensor& self, const Tensor& target, int64_t reduction,
                         double delta) {
  return Backward(grad, self, target, reduction, [&](Loss& k) {
    const Value limit = k.Real(delta, k.type), capped = minimum(k.x - k.y, limit);
    return maximum(capped, -limit);
  });
}

Tensor SoftMargin(const Tensor& self, const Tensor& target, int64_t reduction) {
  const Tensor spread = Converted(target, self.scalar_type()).expand_as(self);
  return Forward(self, spread, reduction, [](Loss& k) { return Softplus(-k.x * k.y); });
}

Tensor SoftMarginBackward(const Tensor& grad, const Tensor& self, const Tensor& target, int64_t reduction) {
  return Backward(grad, self, target, reduction, [](Loss& k) {
    const Value odds = 1 + exp(k.x * k.y);
    return -k.y / odds;
  });
}

Tensor CrossEntropy(const Tensor& self, const Tensor& target, const OptionalTensor& weight, int64_t reduction) {
  return Forward(self, target, reduction, [&](Loss& k) {
    k.Assert((k.x >= 0) & (k.x <= 1), "all elements of input should be between 0 and 1");
    k.Assert((k.y >= 0) & (k.y <= 1), "all elements of target should be between 0 and 1");
    // Torch keeps the logarithms finite.
    const Value hit = k.y * maximum(log(k.x), -100), miss = maximum(log1p(-k.x), -100);
    return k.Weighted((k.y - 1) * miss - hit, weight);
  });
}

Tensor CrossEntropyBackward(const Tensor& grad, const Tensor& self, const Tensor& target, const OptionalTensor& weight,
                            int64_t reduction) {
  return Backward(grad, self, target, reduction, [&](Loss& k) {
    const Value variance = maximum((1 - k.x) * k.x, double(1e-12f));
    return k.Weighted((k.x - k.y) / variance, weight);
  });
}

Tensor CrossEntropyOfLogits(const Tensor& self, const Tensor& target, const OptionalTensor& weight,
                            const OptionalTensor& positive_weight, int64_t reduction) {
  TORCH_CHECK(target.is_floating_point(), "result type Float can't be cast to the desired output type ",
              target.scalar_type());
  const ScalarType common = c10::promoteTypes(self.scalar_type(), target.scalar_type());
  const Tensor loss = Forward(Converted(self, common), Converted(target, common), reduction, [&](Loss& k) {
    Value surprise = Softplus(-k.x);
    if (IsGiven(positive_weight)) surprise = surprise * fma(k.LoadAs(k.At(*positive_weight), k.type) - 1, k.y, 1);
    return k.Weighted(fma(1 - k.y, k.x, surprise), weight);
  });
  return Converted(loss, target.scalar_type());
}

}  // namespace npukit::aten

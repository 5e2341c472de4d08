// Reductions that are not structured, or whose `dim` has rules of its own.
#include "core/aten/launch/rowwise.h"
#include "core/aten/ops/common.h"

namespace npukit::aten {
namespace {

Tensor ReduceAll(const Tensor& self, npukit_combine combine, ScalarType type) {
  const Tensor out = NewTensor({}, self.options().dtype(type));
  Rowwise k(self, DimsOf(self), type);
  k.Output(out, k.code.Reduce(combine, k.Input(self)));
  k.Launch();
  return out;
}

Tensor Extreme(const Tensor& self, npukit_combine combine) {
  TORCH_CHECK(self.numel() > 0, OpScope::current().text,
              "(): Expected reduction dim to be specified for input.numel() == 0. Specify the reduction dim with the "
              "'dim' argument.");
  return ReduceAll(self, combine, self.scalar_type());
}

// Unlike for other reductions, an empty list here means no dimension.
void ReduceTruth(const Tensor& self, at::OptionalIntArrayRef dims, npukit_combine combine, const Tensor& out) {
  Rowwise k(self, dims && dims->empty() ? 0 : DimsOf(self, dims), at::kBool);
  k.Output(out, k.code.Reduce(combine, k.Input(self)));
  k.Launch();
}

}  // namespace

Tensor Max(const Tensor& self) { return Extreme(self, NPUKIT_GREATEST); }
Tensor Min(const Tensor& self) { return Extreme(self, NPUKIT_LEAST); }

Tensor Prod(const Tensor& self, std::optional<ScalarType> dtype) {
  return ReduceAll(self, NPUKIT_PRODUCT,
                   dtype.value_or(c10::isIntegralType(self.scalar_type(), true) ? at::kLong : self.scalar_type()));
}

void AnyOf(const Tensor& self, at::OptionalIntArrayRef dims, bool, const Tensor& out) {
  ReduceTruth(self, dims, NPUKIT_GREATEST, out);
}
void AllOf(const Tensor& self, at::OptionalIntArrayRef dims, bool, const Tensor& out) {
  ReduceTruth(self, dims, NPUKIT_LEAST, out);
}

bool Equal(const Tensor& self, const Tensor& other) {
  return self.sizes() == other.sizes() && (self.numel() == 0 || self.eq(other).all().item<bool>());
}

void AssertAsync(const Tensor& self, std::string_view message) {
  TORCH_CHECK(self.numel() == 1, "Boolean value of Tensor with ", self.numel() ? "more than one value" : "no values",
              " is ambiguous");
  Kernel k(self);
  k.Assert(k.Load(self), message.empty() ? "Assertion is failed" : message);
  k.Launch();
}

void AssertAsync(const Tensor& self) { AssertAsync(self, "Expected Tensor with single nonzero value, but got zero"); }

}  // namespace npukit::aten

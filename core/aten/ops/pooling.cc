// Pooling.
#include "core/aten/ops/common.h"
#include "core/aten/ops/window.h"

namespace npukit::aten {
namespace {

// The elements of `out`, and for each a row of the places in its window.
at::DimVector PoolSizes(const Tensor& out, const Window& window) {
  at::DimVector sizes(out.sizes());
  sizes.append(window.size);
  return sizes;
}

void MaxPool(const Tensor& self, const Window& window, const Tensor& out, const Tensor& indices) {
  const DType type = vm::ValueType(Require(self.scalar_type(), vm::kNumbers));
  const int rank = out.dim(), planes = rank - window.rank;
  Kernel k(out, PoolSizes(out, window), DimRange(rank, rank + window.rank));
  Subscripts at = k.axes(0, planes);
  const Value inside = window.Locate(k, self.sizes(), out.sizes(), planes, rank, at);
  Affine position;
  for (int d = planes; d < rank; ++d) position = position * self.size(d) + at[d].affine;
  const DType index_type =
      c10::multiply_integers(self.sizes().slice(planes)) < INT32_MAX / 2 ? NPUKIT_INT32 : NPUKIT_INT64;
  Value x = k.Load(k.At(self, at), inside), index = k.Index(position, index_type);
  if (inside) {
    x = where(inside, x, k.code.Constant(type, vm::Identity(NPUKIT_GREATEST, type)));
    index = where(inside, index, k.code.Constant(index_type, vm::Identity(NPUKIT_LEAST, index_type)));
  }
  k.Store(k.At(out, k.axes(0, rank)), k.code.Reduce(NPUKIT_GREATEST, x));
  k.Store(k.At(indices, k.axes(0, rank)), k.code.ArgReduce(NPUKIT_GREATEST, x, index));
  k.Launch();
}

// Adds each value to the place in its plane of `out` that `indices` names.
void AddAtIndices(const Tensor& values, const Tensor& indices, int spatial, const Tensor& out) {
  const int planes = out.dim() - spatial;
  const Tensor sums =
      Zeros(out.sizes(), out.options().dtype(Widened(out.scalar_type())).memory_format(out.suggest_memory_format()));
  const Tensor flat = sums.flatten(planes);
  Kernel k(values);
  Subscripts at = k.axes(0, planes);
  at.push_back(k.Load(indices));
  const Value valid = k.Check(at.back().computed, flat.size(-1)), value = k.Load(values);
  k.Atomic(NPUKIT_SUM, k.At(flat, at), value, valid);
  k.Launch();
  Assign(out, sums);
}

}  // namespace

void MaxPool2d(const Tensor& self, IntArrayRef size, IntArrayRef stride, IntArrayRef padding, IntArrayRef dilation,
               bool, const Tensor& out, const Tensor& indices) {
  MaxPool(self, Window(2, size, stride, padding, dilation), out, indices);
}

void MaxPool2dBackward(const Tensor& grad, const Tensor&, IntArrayRef, IntArrayRef, IntArrayRef, IntArrayRef, bool,
                       const Tensor& indices, const Tensor& grad_input) {
  AddAtIndices(grad, indices, 2, grad_input);
}

}  // namespace npukit::aten

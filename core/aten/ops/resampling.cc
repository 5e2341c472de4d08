#include "core/aten/ops/resampling.h"

#include <ATen/ops/from_blob.h>

namespace npukit::aten {
namespace {

// Up to this many taps are written out in the program, where a whole line of the output shares each position.
constexpr int64_t kMostUnrolled = 8;

// The taps of one dimension, on the device. Outputs with fewer than the most have weights of 0 for the rest.
struct Table {
  Table(const Taps& taps, int d, int64_t from, int64_t to, const at::TensorOptions& options) {
    std::vector<std::vector<Tap>> all;
    for (int64_t output = 0; output < to; ++output) {
      count = std::max<int64_t>(count, all.emplace_back(taps(d, from, to, output)).size());
    }
    std::vector<int64_t> where(to * count);
    std::vector<double> how_much(to * count);
    for (int64_t output = 0; output < to; ++output) {
      for (size_t i = 0; i < all[output].size(); ++i) {
        where[output * count + i] = all[output][i].position;
        how_much[output * count + i] = all[output][i].weight;
      }
    }
    positions = at::from_blob(where.data(), {to, count}, at::kLong).to(options.device());
    if (count == 1 && std::ranges::count(how_much, 1.0) == to) return;
    const ScalarType type = Widened(options.dtype().toScalarType());
    Require(type, vm::kFloats);
    weights = at::from_blob(how_much.data(), {to, count}, at::kDouble).to(options.dtype(type));
  }

  // Calls `visit(place in narrow, weight, whether it counts)`, in a kernel over `wide` and, if need be, over the taps.
  template <class Visit, class Finish>
  void Run(const Tensor& wide, const Tensor& narrow, int64_t dim, Visit visit, Finish finish) const {
    const bool loops = count > kMostUnrolled;
    at::DimVector sizes(wide.sizes());
    sizes.push_back(loops ? count : 1);
    Kernel k(wide, sizes, Dims{1} << wide.dim());
    const Place here = k.At(wide, k.axes(0, wide.dim()));
    for (int64_t i = 0; i < (loops ? 1 : count); ++i) {
      const Subscripts entry = {k.axis(dim), k.axis(wide.dim()) + i};
      Subscripts at = k.axes(0, wide.dim());
      at[dim] = k.Load(k.At(positions, entry));
      const Value weight = weights.defined() ? k.Load(k.At(weights, entry)) : Value{};
      visit(k, here, k.At(narrow, at), weight, weight ? weight != 0 : weight);
    }
    finish(k, here, loops);
    k.Launch();
  }

  int64_t count = 1;
  Tensor positions, weights;  // No weights means that each output is a copy of one input.
};

at::TensorOptions Between(const Tensor& tensor) {
  return tensor.options().dtype(Widened(tensor.scalar_type())).memory_format(tensor.suggest_memory_format());
}

}  // namespace

void Resample(const Tensor& input, int spatial, const Taps& taps, const Tensor& out) {
  if (out.numel() == 0) return;
  Tensor current = input;
  for (int d = spatial - 1; d >= 0; --d) {
    const int64_t dim = input.dim() - spatial + d;
    at::DimVector sizes(current.sizes());
    sizes[dim] = out.size(dim);
    const Tensor next = d == 0 ? out : NewTensor(sizes, Between(input));
    Value sum;
    Table(taps, d, input.size(dim), out.size(dim), input.options())
        .Run(
            next, current, dim,
            [&](Kernel& k, const Place&, const Place& source, Value weight, Value counts) {
              const Value x = k.Load(source, counts);
              sum = !weight ? x : sum ? fma(x, weight, sum) : x * weight;
            },
            [&](Kernel& k, const Place& here, bool loops) { k.Store(here, loops ? k.Sum(sum) : sum); });
    current = next;
  }
}

void ResampleBackward(const Tensor& grad, int spatial, const Taps& taps, const Tensor& grad_input) {
  if (grad_input.numel() == 0) return;
  TORCH_CHECK(grad.dim() == grad_input.dim(), "Expected grad_output to have ", grad_input.dim(),
              " dimensions, but got ", grad.dim());
  Tensor current = grad;
  for (int d = 0; d < spatial; ++d) {
    const int64_t dim = grad.dim() - spatial + d;
    at::DimVector sizes(current.sizes());
    sizes[dim] = grad_input.size(dim);
    const Tensor next = Zeros(sizes, Between(grad_input));
    Table(taps, d, sizes[dim], grad.size(dim), grad.options())
        .Run(
            current, next, dim,
            [&](Kernel& k, const Place& here, const Place& target, Value weight, Value counts) {
              k.Atomic(NPUKIT_SUM, target, weight ? k.Load(here) * weight : k.Load(here), counts);
            },
            [](Kernel&, const Place&, bool) {});
    current = next;
  }
  Assign(grad_input, current);
}

Tensor NewSpatial(const Tensor& tensor, IntArrayRef spatial) {
  at::DimVector sizes(tensor.sizes().slice(0, tensor.dim() - spatial.size()));
  sizes.append(spatial.begin(), spatial.end());
  const bool batched = std::ssize(spatial) + 2 == tensor.dim();
  return NewTensor(
      sizes, tensor.options().memory_format(batched ? tensor.suggest_memory_format() : at::MemoryFormat::Contiguous));
}

}  // namespace npukit::aten

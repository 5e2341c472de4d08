// grid_sample. A row is one place in the grid, so its coordinates are worked out once for all the channels.
#include <ATen/native/GridSamplerUtils.h>

#include "core/aten/ops/common.h"
#include "core/aten/torch_compat.h"

namespace npukit::aten {
namespace {

using Mode = at::native::detail::GridSamplerInterpolation;
using Padding = at::native::detail::GridSamplerPadding;

// A number, and its derivative by the grid's coordinate.
struct Dual {
  Value value, slope;
};

// One neighbour along one dimension.
struct Neighbour {
  Value position, inside;
  Dual weight;
};

class Sampler {
 public:
  Sampler(const Tensor& input, const Tensor& grid, int64_t mode, int64_t padding, bool corners)
      : spatial(grid.dim() - 2),
        k(input, Sizes(input, grid), 2),
        mode_(Mode(mode)),
        padding_(Padding(padding)),
        corners_(corners) {
    const DType type = vm::ValueType(Require(input.scalar_type(), vm::kFloats));
    TORCH_CHECK(grid.dtype() == input.dtype(), "expected scalar type ", input.scalar_type(), " but found ",
                grid.scalar_type());
    for (int d = 0; d < spatial; ++d) {
      const Value size = k.Real(input.size(2 + d), type), scale = (corners ? size - 1 : size) * 0.5;
      neighbours_.push_back(Neighbours({fma(k.Load(Coordinate(grid, d)), scale, (size - 1) * 0.5), scale}, size));
    }
  }

  static at::DimVector Sizes(const Tensor& input, const Tensor& grid) {
    at::DimVector sizes = {input.size(0), input.size(1)};
    sizes.append(grid.sizes().begin() + 1, grid.sizes().end() - 1);
    return sizes;
  }

  // The grid lists the last dimension first.
  Place Coordinate(const Tensor& grid, int d) {
    Subscripts at = {k.axis(0)};
    at.append(k.axes(2, 2 + spatial));
    at.push_back(spatial - 1 - d);
    return k.At(grid, at);
  }

  // Calls `visit(subscripts, inside, weight, slopes)` for each corner of the neighbourhood.
  template <class Visit>
  void ForEachCorner(Visit visit) {
    const int count = neighbours_[0].size();
    for (int corner = 0; corner < std::pow(count, spatial); ++corner) {
      Subscripts at = k.axes(0, 2);
      Value inside, weight;
      std::vector<Value> slopes;
      for (int d = 0, rest = corner; d < spatial; ++d, rest /= count) {
        const Neighbour& n = neighbours_[d][rest % count];
        at.push_back(n.position);
        for (Value& slope : slopes) slope = slope * n.weight.value;
        slopes.push_back(d ? weight * n.weight.slope : n.weight.slope);
        inside = d ? inside & n.inside : n.inside;
        weight = d ? weight * n.weight.value : n.weight.value;
      }
      visit(at, inside, weight, slopes);
    }
  }

  const int spatial;
  Kernel k;

 private:
  Dual Padded(Dual x, Value size) const {
    if (padding_ == Padding::Zeros) return x;
    if (padding_ == Padding::Reflection) {
      const double low = corners_ ? 0 : -0.5;
      const Value span = corners_ ? size - 1 : size, distance = abs(x.value - low), turns = floor(distance / span);
      const Value extra = distance - turns * span, odd = floor(turns * 0.5) != turns * 0.5;
      x = {where(span == 0, 0, where(odd, span - extra, extra) + low), where(odd ^ (x.value < low), -x.slope, x.slope)};
    }
    const Value within = (x.value > 0) & (x.value < size - 1);
    return {where(x.value > 0, minimum(x.value, size - 1), 0), where(within, x.slope, 0)};
  }

  std::vector<Neighbour> Neighbours(Dual x, Value size) const {
    const auto at = [&](Value position, Dual weight) {
      const Value inside = (position >= 0) & (position < size);
      return Neighbour{cast(where(inside, position, 0), NPUKIT_INT64), inside, weight};
    };
    if (mode_ != Mode::Bicubic) x = Padded(x, size);
    const Value below = floor(x.value), past = x.value - below, one = cast(size > -1, size.type());
    if (mode_ == Mode::Nearest) return {at(vm::Apply(NPUKIT_OP_ROUND, x.value), {one, one - 1})};
    if (mode_ == Mode::Bilinear) return {at(below, {1 - past, -x.slope}), at(below + 1, {past, x.slope})};
    std::vector<Neighbour> four;
    for (int step = -1; step <= 2; ++step) {
      constexpr double a = -0.75;
      const Value t = step <= 0 ? past - step : step - past;
      const bool near = step == 0 || step == 1;
      const Value weight = near ? ((a + 2) * t - (a + 3)) * t * t + 1 : ((a * t - 5 * a) * t + 8 * a) * t - 4 * a;
      const Value slope = near ? (3 * (a + 2) * t - 2 * (a + 3)) * t : (3 * a * t - 10 * a) * t + 8 * a;
      four.push_back(at(Padded({below + step, one}, size).value, {weight, (step <= 0 ? slope : -slope) * x.slope}));
    }
    return four;
  }

  const Mode mode_;
  const Padding padding_;
  const bool corners_;
  std::vector<std::vector<Neighbour>> neighbours_;
};

void Check(const Tensor& input, const Tensor& grid, int64_t mode) {
  at::native::check_grid_sampler_common(input, grid);
  input.dim() == 4 ? at::native::check_grid_sampler_2d(input, grid) : NPUKIT_CHECK_GRID_SAMPLER_3D(input, grid, mode);
}

// On a CPU, each corner is best read as one run of channels. That repays turning the tensors, unless few pixels are
// read.
bool WantsPixels(const Tensor& input, const Tensor& grid) {
  constexpr int64_t kFewestChannels = 16;
  const int64_t places = grid.numel() / grid.size(-1);
  return !IsOnDiscreteDevice(input) && input.size(1) >= kFewestChannels && 4 * places * input.size(1) >= input.numel();
}

at::MemoryFormat FormatOf(const Tensor& input, bool by_pixels) {
  if (!by_pixels) return at::MemoryFormat::Contiguous;
  return input.dim() == 4 ? at::MemoryFormat::ChannelsLast : at::MemoryFormat::ChannelsLast3d;
}

}  // namespace

Tensor GridSample(const Tensor& given, const Tensor& grid, int64_t mode, int64_t padding, bool corners) {
  Check(given, grid, mode);
  const bool by_pixels = WantsPixels(given, grid);
  const at::MemoryFormat format = FormatOf(given, by_pixels);
  const Tensor input = by_pixels ? given.contiguous(format) : given;
  const Tensor out = NewTensor(Sampler::Sizes(input, grid), input.options().memory_format(format));
  Sampler sampler(input, grid, mode, padding, corners);
  Kernel& k = sampler.k;
  Value sum;
  sampler.ForEachCorner([&](const Subscripts& at, Value inside, Value weight, const std::vector<Value>&) {
    const Value x = k.Load(k.At(input, at), inside), share = where(inside, weight, 0);
    sum = sum ? fma(x, share, sum) : x * share;
  });
  k.Store(out, sum);
  k.Launch();
  return out.contiguous();
}

std::tuple<Tensor, Tensor> GridSampleBackward(const Tensor& given_grad, const Tensor& given, const Tensor& grid,
                                              int64_t mode, int64_t padding, bool corners, std::array<bool, 2> wanted) {
  Check(given, grid, mode);
  const bool by_pixels = WantsPixels(given, grid) && given_grad.dim() == given.dim();
  const at::MemoryFormat format = FormatOf(given, by_pixels);
  const Tensor input = by_pixels ? given.contiguous(format) : given;
  const Tensor grad = by_pixels ? given_grad.contiguous(format) : given_grad;
  const at::TensorOptions options = input.options().dtype(Widened(input.scalar_type())).memory_format(format);
  const Tensor sums = wanted[0] ? Zeros(input.sizes(), options) : Tensor();
  const Tensor grad_grid = NewTensor(grid.sizes(), grid.options());
  Sampler sampler(input, grid, mode, padding, corners);
  Kernel& k = sampler.k;
  const Value g = k.Load(grad);
  Value totals[3];
  sampler.ForEachCorner([&](const Subscripts& at, Value inside, Value weight, const std::vector<Value>& slopes) {
    if (wanted[0]) k.Atomic(NPUKIT_SUM, k.At(sums, at), g * weight, inside);
    const Value x = k.Load(k.At(input, at), inside);
    for (int d = 0; d < sampler.spatial; ++d) {
      const Value term = x * where(inside, slopes[d], 0);
      totals[d] = totals[d] ? totals[d] + term : term;
    }
  });
  for (int d = 0; d < sampler.spatial; ++d) k.Store(sampler.Coordinate(grad_grid, d), k.Sum(totals[d] * g));
  k.Launch();
  return {wanted[0] ? Converted(sums, input.scalar_type()).contiguous() : sums, grad_grid};
}

}  // namespace npukit::aten

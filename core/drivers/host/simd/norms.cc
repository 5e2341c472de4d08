// Loops for layer norm.
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "core/drivers/host/simd/norms.cc"
#include <hwy/foreach_target.h>
// Everything below is compiled once for each instruction set.
#include "core/drivers/host/simd/loops-inl.h"

HWY_BEFORE_NAMESPACE();
namespace npukit::host::HWY_NAMESPACE {
namespace {

// Lanes are emptied into doubles after this many elements.
constexpr size_t kRun = 1024;

// Sums of the distances from `centre` and of their squares.
template <class T>
HWY_INLINE std::pair<double, double> Distances(const T* x, size_t count, T centre) {
  const hn::ScalableTag<T> d;
  const size_t lanes = hn::Lanes(d);
  const auto origin = hn::Set(d, centre);
  double total = 0, total_squares = 0;
  for (size_t i = 0; i < count;) {
    auto sum = hn::Zero(d), squares = sum, other_sum = sum, other_squares = sum;
    const size_t end = std::min(i + kRun, count);
    for (; i + 2 * lanes <= end; i += 2 * lanes) {
      const auto a = hn::Sub(hn::LoadU(d, x + i), origin), b = hn::Sub(hn::LoadU(d, x + i + lanes), origin);
      sum = hn::Add(sum, a), squares = hn::MulAdd(a, a, squares);
      other_sum = hn::Add(other_sum, b), other_squares = hn::MulAdd(b, b, other_squares);
    }
    for (; i < end; i += lanes) {
      const auto a = hn::Sub(hn::LoadNOr(origin, d, x + i, end - i), origin);
      sum = hn::Add(sum, a), squares = hn::MulAdd(a, a, squares);
    }
    total += hn::ReduceSum(d, hn::Add(sum, other_sum));
    total_squares += hn::ReduceSum(d, hn::Add(squares, other_squares));
  }
  return {total, total_squares};
}

// The first pass finds a centre near enough that the second cancels nothing.
template <class T>
Moments TwoPass(const T* x, size_t count) {
  const T centre = Distances(x, count, T(0)).first / count;
  const auto [sum, squares] = Distances(x, count, centre);
  return {centre + sum / count, std::max(squares - sum * sum / count, 0.0) / count};
}

// Each lane updates a mean of its own with every element, and runs and lanes are merged by Chan's formula.
template <class T>
Moments Welford(const T* x, size_t count) {
  const hn::ScalableTag<T> d;
  const size_t lanes = hn::Lanes(d);
  double seen = 0, mean = 0, squares = 0;
  const auto merge = [&](double size, double part_mean, double part_squares) {
    const double gap = part_mean - mean, share = size / (seen + size);
    squares += part_squares + gap * gap * seen * share;
    mean += gap * share;
    seen += size;
  };
  size_t i = 0;
  while (i + lanes <= count) {
    auto means = hn::Zero(d), deviations = means;
    size_t steps = 0;
    for (; i + lanes <= count && steps < kRun / lanes; i += lanes) {
      const auto value = hn::LoadU(d, x + i), gap = hn::Sub(value, means);
      means = hn::MulAdd(gap, hn::Set(d, T(1) / ++steps), means);
      deviations = hn::MulAdd(gap, hn::Sub(value, means), deviations);
    }
    HWY_ALIGN T parts[2][hn::MaxLanes(d)];
    hn::Store(means, d, parts[0]);
    hn::Store(deviations, d, parts[1]);
    for (size_t lane = 0; lane < lanes; ++lane) merge(steps, parts[0][lane], parts[1][lane]);
  }
  for (; i < count; ++i) merge(1, x[i], 0);
  return {mean, squares / count};
}

template <class T>
void NormaliseAs(T* out, const T* x, size_t count, T mean, T scale, Tile weight, Tile bias) {
  const hn::ScalableTag<T> d;
  const auto apply = [&](auto value, size_t i) HWY_ATTR {
    return hn::MulAdd(hn::Mul(hn::Sub(value, hn::Set(d, mean)), hn::Set(d, scale)), Get(d, weight, i), Get(d, bias, i));
  };
  size_t i = 0;
  for (; i + hn::Lanes(d) <= count; i += hn::Lanes(d)) {
    __builtin_prefetch(x + 2 * count + i, 0, 2), __builtin_prefetch(out + 2 * count + i, 0, 2);  // A later row.
    hn::StoreU(apply(hn::LoadU(d, x + i), i), d, out + i);
  }
  if (i < count) hn::StoreN(apply(hn::LoadN(d, x + i, count - i), i), d, out + i, count - i);
}

Moments FindMoments(DType type, const void* values, size_t count, bool welford) {
  if (type == NPUKIT_FLOAT64)
    return (welford ? Welford<double> : TwoPass<double>)(static_cast<const double*>(values), count);
  return (welford ? Welford<float> : TwoPass<float>)(static_cast<const float*>(values), count);
}

void Normalise(DType type, void* out, const void* values, size_t count, double mean, double scale, Tile weight,
               Tile bias) {
  if (type == NPUKIT_FLOAT64)
    return NormaliseAs<double>(static_cast<double*>(out), static_cast<const double*>(values), count, mean, scale,
                               weight, bias);
  NormaliseAs<float>(static_cast<float*>(out), static_cast<const float*>(values), count, mean, scale, weight, bias);
}

}  // namespace
}  // namespace npukit::host::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace npukit::host {
HWY_EXPORT(FindMoments);
HWY_EXPORT(Normalise);

Moments FindMoments(DType type, const void* values, size_t count, bool welford) {
  return HWY_DYNAMIC_DISPATCH(FindMoments)(type, values, count, welford);
}

void Normalise(DType type, void* out, const void* values, size_t count, double mean, double scale, Tile weight,
               Tile bias) {
  HWY_DYNAMIC_DISPATCH(Normalise)(type, out, values, count, mean, scale, weight, bias);
}
}  // namespace npukit::host
#endif

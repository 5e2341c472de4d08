// Poisson and binomial numbers. A small mean takes inversion, and a large one Hormann's transformed rejection (1993).
// A launch makes one attempt for each element, and those that it rejects are gathered for the next.
#include <ATen/ExpandUtils.h>

#include <numbers>

#include "core/aten/ops/common.h"
#include "core/aten/ops/random.h"

namespace npukit::aten {
namespace {

constexpr double kRejected = -1;
// The rejection's constants hold from this mean on.
constexpr double kLeastLargeMean = 10;
// Below that mean, a greater count is rarer than 1 in 10^12.
constexpr int kLargestSmallCount = 40;

// The least count whose cumulative probability reaches `point`. That of count k + 1 is (first - k * decay) / (k + 1)
// times that of k.
Value Inverted(Value point, Value probability_of_zero, Value first, Value decay) {
  Value probability = probability_of_zero;
  Value rest = point - probability;
  Value count = cast(rest > 0, NPUKIT_INT32);
  for (int k = 0; k < kLargestSmallCount; ++k) {
    const Value ratio = decay ? fma(decay, -k, first) : first;
    probability = probability * (ratio * (1.0 / (k + 1)));
    rest = rest - probability;
    count = count + cast(rest > 0, NPUKIT_INT32);
  }
  return where(count > kLargestSmallCount, kRejected, cast(count, point.type()));
}

// By Stirling's series for count + 1, arranged so that no large terms cancel.
Value LogOfPoisson(Value count, Value mean) {
  const Value z = count + 1;
  const Value inverse = 1 / z;
  const Value square = inverse * inverse;
  const Value series = fma(fma(fma(square, -1.0 / 1680, 1.0 / 1260), square, -1.0 / 360), square, 1.0 / 12) * inverse;
  const Value error = where(z == 1, 0.08106146679532726, where(z == 2, 0.04134069595540929, series));
  const Value gap = z - mean;
  const Value deviance = gap - count * log1p(gap / mean);
  const Value spread = 0.5 * (log(z) + std::log(2 * std::numbers::pi));
  return deviance - spread - error;
}

// A count drawn from the hat function, and the logarithm of a uniform height under the hat there.
struct Proposal {
  Proposal(Value across, Value up, Value a, Value b, Value centre, Value scale) {
    const Value u = across - 0.5;
    const Value inverse = 1 / (0.5 - abs(u));
    count = floor(fma(fma(2 * a, inverse, b), u, centre));
    const Value slope = fma(a * inverse, inverse, b);
    height = log(up * scale / slope);
  }

  Value count;
  Value height;
};

Value AttemptPoisson(Random& k, std::span<const Value> parameters) {
  const Value mean = parameters[0];
  k.Assert(mean >= 0, "invalid Poisson rate, expected rate to be non-negative");
  const Value point = k.OpenUniform(mean.type());
  const Value small = Inverted(point, exp(-mean), mean, {});

  // Lanes that take another branch compute on ordinary numbers, which is quicker.
  const Value is_large = (mean >= kLeastLargeMean) & (mean < INFINITY);
  const Value large_mean = where(is_large, mean, kLeastLargeMean);
  const Value b = fma(sqrt(large_mean), 2.53, 0.931);
  const Value a = fma(b, 0.02483, -0.059);
  const Value scale = 1.1239 + 1.1328 / (b - 3.4);
  const Proposal proposal(point, k.OpenUniform(mean.type()), a, b, large_mean + 0.43, scale);
  const Value is_possible = proposal.count >= 0;
  const Value is_under = proposal.height <= LogOfPoisson(maximum(proposal.count, 0), large_mean);
  const Value large = where(is_possible & is_under, proposal.count, kRejected);
  const Value has_small = (mean >= 0) & (mean < kLeastLargeMean);
  return where(is_large, large, where(has_small, small, abs(mean)));
}

// Of n trials with p <= 1/2 and a large mean. Its probabilities are in proportion to those of two Poisson numbers.
Value AttemptLargeBinomial(Random& k, Value point, Value n, Value p) {
  const Value mean = n * p;
  const Value deviation = sqrt(mean * (1 - p));
  const Value b = fma(deviation, 2.53, 1.15);
  const Value a = fma(p, 0.01, fma(b, 0.0248, -0.0873));
  const Value scale = (2.83 + 5.1 / b) * deviation;
  const Proposal proposal(point, k.OpenUniform(n.type()), a, b, mean + 0.5, scale);
  const auto log_of = [&](Value count) {
    const Value hits = LogOfPoisson(count, mean);
    return hits + LogOfPoisson(n - count, n - mean);
  };
  const Value count = minimum(maximum(proposal.count, 0), n);
  const Value peak = log_of(floor((n + 1) * p));
  const Value is_under = proposal.height <= log_of(count) - peak;
  return where((count == proposal.count) & is_under, count, kRejected);
}

Value AttemptBinomial(Random& k, std::span<const Value> parameters) {
  const Value n = floor(parameters[0]);
  const Value chance = parameters[1];
  const Value counts_misses = chance > 0.5;
  const Value p = where(counts_misses, 1 - chance, chance);
  const Value point = k.OpenUniform(n.type());
  const Value is_random = (n >= 1) & (n < INFINITY) & (p > 0);
  const Value is_large = is_random & (n * p >= kLeastLargeMean);

  const Value odds = p / (1 - p);
  const Value probability_of_zero = exp(n * log1p(-p));
  const Value small = Inverted(point, probability_of_zero, n * odds, odds);
  const Value large_n = where(is_large, n, 2 * kLeastLargeMean);
  const Value large = AttemptLargeBinomial(k, point, large_n, where(is_large, p, 0.5));
  const Value count = where(is_large, large, small);
  const Value is_accepted = (count >= 0) & (count <= n);
  const Value drawn = where(is_accepted, where(counts_misses, n - count, count), kRejected);
  const Value certain = where(chance >= 1, maximum(n, 0), where(chance == chance, 0, chance));
  return where(is_random, drawn, certain);
}

using Attempt = Value (*)(Random& k, std::span<const Value> parameters);

// The parameters are vectors of one length and dtype. This waits for the device.
Tensor DrawCounts(std::vector<Tensor> parameters, const OptionalGenerator& generator, Attempt attempt) {
  Require(parameters[0].scalar_type(), vm::kFloats);
  const Tensor counts = NewTensor(parameters[0].sizes(), parameters[0].options());
  Random k(counts, generator);
  std::vector<Value> values;
  values.reserve(parameters.size());
  for (const Tensor& parameter : parameters) {
    values.push_back(cast(k.Load(parameter), DTypeOf(WidestFloat(counts))));
  }
  k.Store(counts, attempt(k, values));
  k.Launch();
  const Tensor rejected = counts.eq(kRejected).nonzero().select(1, 0);
  if (rejected.numel() > 0) {
    for (Tensor& parameter : parameters) {
      parameter = parameter.index_select(0, rejected);
    }
    counts.index_copy_(0, rejected, DrawCounts(std::move(parameters), generator, attempt));
  }
  return counts;
}

}  // namespace

// NOLINTBEGIN(performance-unnecessary-value-param): the signatures are generated from torch's.
Tensor Poisson(const Tensor& rate, OptionalGenerator generator) {
  return DrawCounts({rate.reshape(-1)}, generator, AttemptPoisson).view(rate.sizes());
}

Tensor Binomial(const Tensor& count, const Tensor& probability, OptionalGenerator generator) {
  if (count.dtype() != probability.dtype() || count.device() != probability.device()) {
    throw Declined("its operands differ in dtype or device");
  }
  const at::DimVector sizes = at::infer_size_dimvector(count.sizes(), probability.sizes());
  const Tensor trials = count.expand(sizes).reshape(-1);
  return DrawCounts({trials, probability.expand(sizes).reshape(-1)}, generator, AttemptBinomial).view(sizes);
}
// NOLINTEND(performance-unnecessary-value-param)

}  // namespace npukit::aten

// Version 2 of attention: a driver's own mask for dropout, and a key length that each launch gives. Its dtypes, sizes
// and layouts are those of models, which a library's kernels take.
#include "core/conformance/attention.h"

namespace npukit::conformance {
namespace {

constexpr int64_t kHeadSize = 64;
constexpr int64_t kSeed = 12;
constexpr int64_t kOffset = 40;
constexpr double kDropout = 0.25;

// The strides of [B, H, L, E]. Interleaved heads lie as [B, L, H, E], as they do after a projection.
Numbers HeadStrides(const Numbers& sizes, bool interleaved) {
  const int64_t batch = sizes[1] * sizes[2] * sizes[3];
  if (interleaved) {
    return {batch, sizes[3], sizes[1] * sizes[3], 1};
  }
  return {batch, sizes[2] * sizes[3], sizes[3], 1};
}

Array NewHeads(Case& c, DType dtype, const Numbers& sizes, bool interleaved) {
  return c.Strided(dtype, sizes, HeadStrides(sizes, interleaved));
}

void SetAll(Array& array, const std::function<double(const Numbers&)>& value) {
  ForEachIndex(array.sizes, [&](const Numbers& at) {
    const vm::Scalar element = vm::Cast({.f64 = value(at)}, NPUKIT_FLOAT64, array.dtype);
    vm::WriteElement(array.dtype, element, &array.bytes[array.Offset(at) * vm::SizeOf(array.dtype)]);
  });
}

DType ModelDType(Case& c) {
  const DType dtype = c.random() % 2 == 0 ? NPUKIT_BFLOAT16 : NPUKIT_FLOAT16;
  return !c.plain && (c.session.info.dtypes & vm::Bit(dtype)) ? dtype : NPUKIT_FLOAT32;
}

// The operands of one forward pass.
struct Attended {
  Attended(Case& c, DType dtype, const AttentionSizes& sizes, bool interleaved)
      : c(c),
        sizes(sizes),
        query(NewHeads(c, dtype, {sizes.batches, sizes.heads, sizes.queries, sizes.features}, interleaved)),
        key(NewHeads(c, dtype, {sizes.batches, sizes.key_heads, sizes.keys, sizes.features}, interleaved)),
        value(NewHeads(c, dtype, {sizes.batches, sizes.key_heads, sizes.keys, sizes.channels}, interleaved)),
        out(NewHeads(c, dtype, {sizes.batches, sizes.heads, sizes.queries, sizes.channels}, interleaved)),
        grad_out(NewHeads(c, dtype, out.sizes, interleaved)),
        log_sum(c.Strided(NPUKIT_FLOAT32, {sizes.batches, sizes.heads, sizes.queries},
                          {sizes.heads * sizes.queries, sizes.queries, 1})) {}

  // False if it was declined.
  bool Run(const kernels::AttentionV2::Attributes& attributes, int64_t offset = kOffset) {
    Array* given_mask = mask.sizes.empty() ? nullptr : &mask;
    return c.Run<kernels::AttentionV2>(
        {.out = &out, .logsumexp = &log_sum, .query = &query, .key = &key, .value = &value, .mask = given_mask},
        attributes, {.seed = kSeed, .offset = offset, .key_length = sizes.keys});
  }

  AttentionOutputs Compare(const kernels::AttentionV2::Attributes& attributes, const std::vector<bool>& dropped) const {
    const AttentionInputs inputs = {.query = query.InRowMajorOrder(),
                                    .key = key.InRowMajorOrder(),
                                    .value = value.InRowMajorOrder(),
                                    .grad_out = grad_out.InRowMajorOrder(),
                                    .mask = mask.sizes.empty() ? Values() : mask.InRowMajorOrder(),
                                    .causal = attributes.causal,
                                    .dropout = attributes.dropout,
                                    .is_dropped = [&](int64_t score) { return dropped[score]; }};
    AttentionOutputs expected = AttentionReference(sizes, inputs);
    CompareAll(c, "logsumexp", log_sum, expected.logsumexp, 1);
    CompareAll(c, "out", out, expected.out, 1);
    return expected;
  }

  Case& c;
  AttentionSizes sizes;
  Array query, key, value, out, grad_out, log_sum;
  Array mask{};  // It has no sizes if there is none.
};

// Finds which scores are dropped: with values that are the identity matrix, the output is the weights. Empty if the
// kernel was declined.
std::vector<bool> FindDropped(Case& c, DType dtype, const AttentionSizes& sizes,
                              const kernels::AttentionV2::Attributes& attributes, int64_t offset) {
  Attended probe(c, dtype, sizes, false);
  SetAll(probe.query, [](const Numbers&) { return 0; });
  SetAll(probe.value, [](const Numbers& at) { return at[2] == at[3] ? 1 : 0; });
  if (!probe.Run(attributes, offset)) {
    return {};
  }
  --c.session.passed;  // It only prepares the case.
  std::vector<bool> dropped;
  for (const double weight : probe.out.InRowMajorOrder()) {
    dropped.push_back(weight == 0);
  }
  return dropped;
}

// Fails unless about this share of the scores is counted. The bound is six standard deviations.
void ExpectShare(int64_t total, double share, const std::string& what, const std::function<bool(int64_t)>& counts) {
  int64_t count = 0;
  for (int64_t score = 0; score < total; ++score) {
    count += counts(score) ? 1 : 0;
  }
  const double mean = share * double(total);
  Expect(std::abs(double(count) - mean) <= 6 * std::sqrt(mean * (1 - share)),
         std::to_string(count) + " of " + std::to_string(total) + " scores are " + what + ", not about " +
             std::to_string(std::lround(mean)));
}

void ExpectIndependentMasks(const std::vector<bool>& first, const std::vector<bool>& next, int64_t head_scores) {
  const int64_t total = std::ssize(first);
  ExpectShare(total, kDropout, "dropped", [&](int64_t score) { return first[score]; });
  ExpectShare(total - head_scores, kDropout * kDropout, "dropped in a head and in the next",
              [&](int64_t score) { return first[score] && first[score + head_scores]; });
  // A counter that the offset is simply added to gives the same mask, shifted.
  for (int64_t shift = 0; shift <= kHeadSize; ++shift) {
    ExpectShare(total - shift, kDropout * kDropout,
                "dropped at an offset and, " + std::to_string(shift) + " scores earlier, at the next",
                [&](int64_t score) { return first[score + shift] && next[score]; });
  }
}

void CheckWholeKeys(Case& c, bool has_dropout, bool backward) {
  const DType dtype = ModelDType(c);
  const int64_t heads = c.Varies() ? 4 : 2;
  const AttentionSizes sizes = {2, heads, 2, c.Varies() ? 24 : kHeadSize, kHeadSize, kHeadSize, kHeadSize};
  const kernels::AttentionV2::Attributes attributes = {
      .scale = kAttentionScale, .causal = c.Varies(3), .dropout = has_dropout ? kDropout : 0};
  std::vector<bool> dropped;
  if (has_dropout) {
    dropped = FindDropped(c, dtype, sizes, attributes, kOffset);
    if (dropped.empty()) {
      return;
    }
    if (!attributes.causal && !backward) {
      const std::vector<bool> next = FindDropped(c, dtype, sizes, attributes, kOffset + 4);
      Expect(!next.empty(), "it declined a request that it had planned before");
      ExpectIndependentMasks(dropped, next, sizes.queries * sizes.keys);
    }
  }
  Attended forward(c, dtype, sizes, c.Varies());
  if (!forward.Run(attributes)) {
    return;
  }
  const AttentionOutputs expected = forward.Compare(attributes, dropped);
  if (!backward) {
    return;
  }
  --c.session.passed;  // The forward pass only gave the inputs.
  Array grad_query = forward.query;
  Array grad_key = forward.key;
  Array grad_value = forward.value;
  const kernels::AttentionBackwardV2::Operands<Array*> operands = {.grad_query = &grad_query,
                                                                   .grad_key = &grad_key,
                                                                   .grad_value = &grad_value,
                                                                   .grad_out = &forward.grad_out,
                                                                   .out = &forward.out,
                                                                   .logsumexp = &forward.log_sum,
                                                                   .query = &forward.query,
                                                                   .key = &forward.key,
                                                                   .value = &forward.value};
  if (c.Run<kernels::AttentionBackwardV2>(
          operands, {.scale = attributes.scale, .causal = attributes.causal, .dropout = attributes.dropout},
          {.seed = kSeed, .offset = kOffset})) {
    CompareAll(c, "grad_query", grad_query, expected.grad_query, 4);
    CompareAll(c, "grad_key", grad_key, expected.grad_key, 8);
    CompareAll(c, "grad_value", grad_value, expected.grad_value, 8);
  }
}

// Makes `array`, whose `dimension` has a launch's length, part of a plan for up to `bound`. The room for further
// elements, if it is not packed, holds NaNs.
void PlanForBound(Case& c, Array& array, int dimension, int64_t bound, bool interleaved, bool packed) {
  Numbers planned_sizes = array.sizes;
  planned_sizes[dimension] = bound;
  const Numbers planned_strides = HeadStrides(planned_sizes, interleaved);
  if (!packed) {
    const Array values = array;
    array = c.Strided(array.dtype, array.sizes, planned_strides);
    std::ranges::fill(array.bytes, std::byte{0xFF});
    SetAll(array, [&](const Numbers& at) { return values.At(at); });
  }
  array.planned_sizes = planned_sizes;
  array.planned_strides = planned_strides;
}

void CheckVariableLength(Case& c) {
  constexpr int64_t kBound = 256;
  const DType dtype = ModelDType(c);
  const bool interleaved = c.Varies(3);
  const bool is_masked = c.Varies(3);
  const kernels::AttentionV2::Attributes attributes = {.scale = kAttentionScale,
                                                       .variable_length = true,
                                                       .packed_keys = c.random() % 2 == 0,
                                                       .packed_mask = is_masked && c.Varies()};
  const int64_t heads = c.Varies() ? 4 : 2;
  const int64_t queries = c.Varies(3) ? 3 : 1;
  c.keeps_plan = true;
  for (const int64_t length : {int64_t{37}, kBound, int64_t{1}, int64_t{130}}) {
    Attended step(c, dtype, {2, heads, 2, queries, length, kHeadSize, kHeadSize}, interleaved);
    PlanForBound(c, step.key, 2, kBound, interleaved, attributes.packed_keys);
    PlanForBound(c, step.value, 2, kBound, interleaved, attributes.packed_keys);
    if (is_masked) {
      step.mask = NewHeads(c, dtype, {2, heads, queries, length}, false);
      PlanForBound(c, step.mask, 3, kBound, false, attributes.packed_mask);
    }
    if (!step.Run(attributes)) {
      return;
    }
    step.Compare(attributes, {});
  }
}

}  // namespace

void CheckAttentionV2(Case& c) {
  switch (c.random() % 4) {
    case 0: return CheckWholeKeys(c, /*has_dropout=*/false, /*backward=*/false);
    case 1: return CheckWholeKeys(c, /*has_dropout=*/true, /*backward=*/false);
    default: return CheckVariableLength(c);
  }
}

void CheckAttentionBackwardV2(Case& c) { CheckWholeKeys(c, /*has_dropout=*/c.random() % 3 != 0, /*backward=*/true); }

}  // namespace npukit::conformance

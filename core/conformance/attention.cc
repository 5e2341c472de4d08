#include "core/conformance/attention.h"

#include "core/vm/arithmetic.h"

namespace npukit::conformance {
namespace {

constexpr int64_t kSeedAndOffset = 12;

}  // namespace

void CheckAttention(Case& c, const AttentionSizes& sizes, bool backward) {
  const auto [batches, heads, key_heads, queries, keys, features, channels] = sizes;
  const bool causal = c.Varies();
  const bool is_masked = c.Varies();
  const double dropout = c.Varies() ? 0.25 : 0;
  const DType dtype = c.Float();
  Array q = c.New(dtype, {batches, heads, queries, features});
  Array k = c.New(dtype, {batches, key_heads, keys, features});
  Array v = c.New(dtype, {batches, key_heads, keys, channels});
  Array out = c.New(dtype, {batches, heads, queries, channels});
  Array log_sum = c.New(vm::ValueType(dtype), {batches, heads, queries});
  Array grad = c.New(dtype, out.sizes);
  Array dq = q;
  Array dk = k;
  Array dv = v;
  Array mask = is_masked ? c.New(c.Float(), {batches, heads, queries, keys}) : Array();
  if (is_masked && c.Varies()) {
    mask.strides[Pick(c.random, 0, 1)] = 0;
  }
  if (c.Varies(4)) {
    k.strides[0] = v.strides[0] = 0;
  }

  const kernels::Attention::Attributes attributes = {.scale = kAttentionScale, .causal = causal, .dropout = dropout};
  const kernels::Attention::Scalars scalars = {.seed = kSeedAndOffset, .offset = kSeedAndOffset};
  Array* given_mask = is_masked ? &mask : nullptr;
  if (!c.Run<kernels::Attention>(
          {.out = &out, .logsumexp = &log_sum, .query = &q, .key = &k, .value = &v, .mask = given_mask}, attributes,
          scalars)) {
    return;
  }
  if (backward) {
    --c.session.passed;  // The forward pass only gave the inputs.
    const kernels::AttentionBackward::Operands<Array*> operands = {.grad_query = &dq,
                                                                   .grad_key = &dk,
                                                                   .grad_value = &dv,
                                                                   .grad_out = &grad,
                                                                   .out = &out,
                                                                   .logsumexp = &log_sum,
                                                                   .query = &q,
                                                                   .key = &k,
                                                                   .value = &v,
                                                                   .mask = given_mask};
    if (!c.Run<kernels::AttentionBackward>(operands, attributes, scalars)) {
      return;
    }
  }

  const auto is_dropped = [dropout](int64_t score) {
    return vm::Philox(kSeedAndOffset, kSeedAndOffset, score) < dropout * 0x1p32;
  };
  const AttentionOutputs expected = AttentionReference(sizes, {.query = q.InRowMajorOrder(),
                                                               .key = k.InRowMajorOrder(),
                                                               .value = v.InRowMajorOrder(),
                                                               .grad_out = grad.InRowMajorOrder(),
                                                               .mask = is_masked ? mask.InRowMajorOrder() : Values(),
                                                               .causal = causal,
                                                               .dropout = dropout,
                                                               .is_dropped = is_dropped});
  CompareAll(c, "logsumexp", log_sum, expected.logsumexp, 1);
  CompareAll(c, "out", out, expected.out, 1);
  if (!backward) {
    return;
  }
  CompareAll(c, "grad_query", dq, expected.grad_query, 4);
  CompareAll(c, "grad_key", dk, expected.grad_key, 8);
  CompareAll(c, "grad_value", dv, expected.grad_value, 8);
}

}  // namespace npukit::conformance

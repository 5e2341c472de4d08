#include "core/drivers/cuda/dnn/tests/attended.h"

namespace npukit::conformance {
namespace {

constexpr int64_t kBound = 1024;

// As with a cache that grows by concatenation: the buffers have no room beyond the launch's keys.
void PlanForPackedKeys(Attention& attention) {
  attention.attributes.variable_length = true;
  attention.attributes.packed_keys = true;
  attention.attributes.packed_mask = attention.mask.has_value();
  for (Array* array : {&attention.key, &attention.value}) {
    array->planned_sizes = array->sizes;
    array->planned_sizes[2] = kBound;
    array->planned_strides = RowMajor(array->planned_sizes);
  }
  if (attention.mask) {
    Array& mask = *attention.mask;
    mask.planned_sizes = mask.sizes;
    mask.planned_sizes[3] = kBound;
    mask.planned_strides = mask.strides;
    for (size_t d = 0; d < 3; ++d) {
      mask.planned_strides[d] = mask.strides[d] / attention.sizes.keys * kBound;
    }
  }
}

TEST_CASE_FIXTURE(Fixture, "one plan decodes at every length") {
  Case c = NewCase();
  c.keeps_plan = true;
  // The longer ones are split.
  for (const int64_t keys : {1, 33, 129, 700}) {
    CAPTURE(keys);
    Attention attention(c, NPUKIT_BFLOAT16, {2, 6, 2, 1, keys, 64, 64});
    attention.AddMask(NPUKIT_BFLOAT16, {1, 1, 1, 1});
    attention.Hide(0, 1, 0);
    attention.Hide(1, 4, 0, keys / 4 + 1);
    PlanForPackedKeys(attention);
    attention.CheckForward();
  }
}

TEST_CASE_FIXTURE(Fixture, "decoding takes other dtypes and sizes") {
  const AttentionSizes shapes[] = {{1, 1, 1, 1, kBound, 8, 8},
                                   {1, 7, 1, 1, 300, 128, 128},
                                   {2, 2, 2, 5, 70, 80, 24},
                                   {1, 4, 2, 16, 131, 16, 256},
                                   {3, 10, 2, 3, 9, 192, 128}};
  const DType mask_dtypes[] = {NPUKIT_FLOAT64, NPUKIT_FLOAT32, NPUKIT_FLOAT16};
  int count = 0;
  for (const DType dtype : {NPUKIT_FLOAT16, NPUKIT_BFLOAT16, NPUKIT_FLOAT32}) {
    for (const AttentionSizes& sizes : shapes) {
      ++count;
      CAPTURE(count);
      Case c = NewCase();
      Attention attention(c, dtype, sizes);
      attention.query.strides = StridesInOrder(attention.query.sizes, kHeadsInterleaved);
      attention.out.strides = StridesInOrder(attention.out.sizes, {3, 2, 1, 0});
      attention.attributes.causal = count % 4 == 0;
      if (count % 2 == 1) {
        attention.AddMask(mask_dtypes[count % 3], {1, 0, 1, 1});
      }
      PlanForPackedKeys(attention);
      attention.CheckForward();
    }
  }
}

TEST_CASE_FIXTURE(Fixture, "a mask of the least float leaves the weights equal") {
  Case c = NewCase();
  Attention attention(c, NPUKIT_FLOAT32, {1, 1, 1, 1, 257, 8, 8});
  attention.AddMask(NPUKIT_FLOAT32, {1, 1, 1, 1});
  double mean = 0;
  for (int64_t key = 0; key < attention.sizes.keys; ++key) {
    SetElement(*attention.mask, {0, 0, 0, key}, std::numeric_limits<float>::lowest());
    mean += attention.value(0, 0, key, 3) / attention.sizes.keys;
  }
  PlanForPackedKeys(attention);
  REQUIRE(c.Run<kernels::AttentionV2>(
      {&attention.out, &attention.logsumexp, &attention.query, &attention.key, &attention.value, &*attention.mask},
      attention.attributes, {.seed = 0, .offset = 0, .key_length = attention.sizes.keys}));
  CHECK(attention.out(0, 0, 0, 3) == doctest::Approx(mean).epsilon(1e-6));
}

TEST_CASE_FIXTURE(Fixture, "a variable length is declined with its cause") {
  Case c = NewCase();
  const auto plan = [&](DType dtype, const AttentionSizes& sizes, const Numbers& order) {
    Attention attention(c, dtype, sizes, order);
    attention.attributes.variable_length = true;
    return attention.PlanForward();
  };
  CHECK(plan(NPUKIT_FLOAT16, {1, 1, 1, 17, 32, 8, 8}, kHeadsApart).IsDeclinedFor("16 queries"));
  CHECK(plan(NPUKIT_FLOAT16, {1, 1, 1, 1, 32, 8, 12}, kHeadsApart).IsDeclinedFor("multiples of 8"));
  CHECK(plan(NPUKIT_FLOAT16, {1, 1, 1, 1, 32, 8, 8}, {0, 1, 3, 2}).IsDeclinedFor("contiguous"));
  CHECK(plan(NPUKIT_FLOAT64, {1, 1, 1, 1, 32, 8, 8}, kHeadsApart).IsDeclinedFor("float64"));
}

}  // namespace
}  // namespace npukit::conformance

#include "core/conformance/attention.h"

#include "core/drivers/cuda/dnn/tests/attended.h"

namespace npukit::conformance {
namespace {

constexpr AttentionSizes kGrouped = {
    .batches = 2, .heads = 4, .key_heads = 2, .queries = 11, .keys = 40, .features = 16, .channels = 8};

TEST_CASE_FIXTURE(Fixture, "the usual layouts of heads are not copied" * doctest::test_suite("doubles")) {
  for (const DType dtype : {NPUKIT_FLOAT16, NPUKIT_BFLOAT16}) {
    for (const Numbers& order : {kHeadsApart, kHeadsInterleaved, Numbers{2, 0, 1, 3}}) {
      for (const int64_t key_heads : {1, 2, 4}) {
        for (const int64_t queries : {1, 11, 45}) {
          Case c = NewCase();
          Attention attention(c, dtype, {2, 4, key_heads, queries, 37, 16, 8}, order);
          attention.attributes.causal = key_heads == 2;
          const uint64_t before = OwnKernelCount();
          attention.CheckBackward();
          CHECK(OwnKernelCount() == before);
        }
      }
    }
  }
}

TEST_CASE_FIXTURE(Fixture, "a row that the mask hides gives zeros, and no gradient") {
  Case c = NewCase();
  Attention attention(c, NPUKIT_BFLOAT16, kGrouped, kHeadsInterleaved);
  SUBCASE("in every head") {
    attention.AddMask(NPUKIT_BFLOAT16, {1, 0, 1, 1});
    attention.Hide(1, 0, 10);
    attention.Hide(0, 0, 3);
    // Its one key is past the first warp's.
    attention.Hide(0, 0, 4);
    SetElement(*attention.mask, {0, 0, 4, 39}, 0);
  }
  SUBCASE("in every batch") {
    attention.AddMask(NPUKIT_BFLOAT16, {0, 1, 1, 1});
    attention.Hide(0, 2, 0);
  }
  SUBCASE("together with the causal rule") {
    attention.attributes.causal = true;
    attention.AddMask(NPUKIT_BFLOAT16, {1, 0, 0, 1});
    for (const int64_t key : {0, 1, 2}) {
      SetElement(*attention.mask, {1, 0, 0, key}, -INFINITY);
    }
  }
  attention.CheckBackward();
}

TEST_CASE_FIXTURE(Fixture, "a mask may have any float dtype and be broadcast anywhere") {
  const DType mask_dtypes[] = {NPUKIT_FLOAT16, NPUKIT_FLOAT32, NPUKIT_BFLOAT16, NPUKIT_FLOAT64};
  for (int64_t bits = 0; bits < 32; ++bits) {
    CAPTURE(bits);
    Case c = NewCase();
    AttentionSizes sizes = kGrouped;
    sizes.keys = bits < 16 ? 40 : 37;
    Attention attention(c, NPUKIT_FLOAT16, sizes);
    attention.AddMask(mask_dtypes[bits % 7 % 4], {bits & 1, bits >> 1 & 1, bits >> 2 & 1, bits >> 3 & 1});
    attention.Hide(1, 1, 2);
    attention.CheckBackward();
  }
}

TEST_CASE_FIXTURE(Fixture, "other layouts are copied") {
  Case c = NewCase();
  Attention attention(c, NPUKIT_FLOAT16, kGrouped);
  SUBCASE("the gradient of a sum") { attention.grad_out.strides = {0, 0, 0, 0}; }
  SUBCASE("keys that the batches share") {
    attention.key.strides[0] = 0;
    attention.value.strides[0] = 0;
  }
  SUBCASE("transposed rows") {
    for (Array* array : {&attention.query, &attention.value, &attention.out}) {
      array->strides = StridesInOrder(array->sizes, {0, 1, 3, 2});
    }
    attention.logsumexp.strides = StridesInOrder(attention.logsumexp.sizes, {0, 2, 1});
  }
  SUBCASE("rows that start at odd places") {
    attention.key = c.Strided(NPUKIT_FLOAT16, attention.key.sizes, RowMajor({2, 2, 40, 17}));
  }
  SUBCASE("buffers that are not aligned") {
    c.is_aligned = false;
    attention.AddMask(NPUKIT_FLOAT16, {1, 0, 1, 1});
  }
  SUBCASE("a slice of a longer mask") {
    attention.mask = c.Strided(NPUKIT_FLOAT16, {2, 4, 11, 40}, {11 * 41, 0, 41, 1});
  }
  attention.CheckBackward();
}

TEST_CASE_FIXTURE(Fixture, "version 2 meets its definition, and declines no half-precision case") {
  for (const auto check : {CheckAttentionV2, CheckAttentionBackwardV2}) {
    for (int number = 0; number < 18; ++number) {
      Case c(session, number);
      c.is_aligned = true;
      if (!c.plain) {
        check(c);
      }
    }
  }
  CHECK(session.passed >= 24);
  CHECK_MESSAGE(session.declined == 0, session.refusal);
}

TEST_CASE_FIXTURE(Fixture, "only attention's gradients are nondeterministic") {
  Case c = NewCase();
  const Attention attention(c, NPUKIT_BFLOAT16, kGrouped);
  CHECK(attention.PlanForward().traits.nondeterministic == 0);
  CHECK(attention.PlanBackward().traits.nondeterministic == 1);
}

TEST_CASE_FIXTURE(Fixture, "a mask of the least finite value hides its keys") {
  Case c = NewCase();
  Attention attention(c, NPUKIT_BFLOAT16, kGrouped);
  attention.AddMask(NPUKIT_BFLOAT16, {1, 0, 1, 1});
  for (int64_t key = 0; key < 30; ++key) {
    SetElement(*attention.mask, {1, 0, 2, key}, -0x1.FEp127);
  }
  attention.CheckBackward();
}

TEST_CASE_FIXTURE(Fixture, "masked gradients that cuDNN may get wrong are declined" * doctest::test_suite("doubles")) {
  for (const AttentionSizes& sizes : {AttentionSizes{1, 1, 1, 4, 192, 8, 8}, AttentionSizes{1, 1, 1, 1, 40, 8, 8}}) {
    Case c = NewCase();
    Attention attention(c, NPUKIT_BFLOAT16, sizes);
    CHECK(attention.PlanBackward().code == NPUKIT_OK);
    attention.AddMask(NPUKIT_BFLOAT16, {1, 0, 1, 1});
    CHECK(attention.PlanBackward().IsDeclinedFor("NaN"));
  }
}

TEST_CASE_FIXTURE(Fixture, "attention beyond cuDNN is declined with its cause") {
  Case c = NewCase();
  const auto plan = [&](DType dtype, const AttentionSizes& sizes, double scale, double dropout) {
    Attention attention(c, dtype, sizes);
    attention.attributes = {.scale = scale, .dropout = dropout};
    return attention.PlanForward();
  };
  CHECK(plan(NPUKIT_FLOAT32, kGrouped, 1, 0).IsDeclinedFor("float16 and bfloat16"));
  CHECK(plan(NPUKIT_FLOAT16, {1, 1, 1, 4, 4, 12, 8}, 1, 0).IsDeclinedFor("multiples of 8"));
  CHECK(plan(NPUKIT_FLOAT16, {1, 1, 1, 4, 4, 264, 8}, 1, 0).IsDeclinedFor("head size"));
  CHECK(plan(NPUKIT_FLOAT16, {1, 1, 1, 4, 1, 8, 8}, 1, 0).IsDeclinedFor("more than one key"));
  CHECK(plan(NPUKIT_FLOAT16, {1, 3, 2, 4, 4, 8, 8}, 1, 0).IsDeclinedFor("divide"));
  CHECK(plan(NPUKIT_FLOAT16, {1, 1, 1, 1, 4, 8, 8}, 1, 0.5).IsDeclinedFor("one query"));
  CHECK(plan(NPUKIT_FLOAT16, kGrouped, 1, 1).IsDeclinedFor("every weight"));
  CHECK(plan(NPUKIT_FLOAT16, kGrouped, 0, 0).IsDeclinedFor("scale"));

  Attention attention(c, NPUKIT_FLOAT16, kGrouped);
  const Planned first_version(session, {kernels::Attention{}, {.dropout = 0.5}, {}}, attention.ForwardOperands());
  CHECK(first_version.IsDeclinedFor("version 2"));
  attention.out.sizes[2] = 10;
  CHECK(attention.PlanForward().code == NPUKIT_INVALID);
}

TEST_CASE_FIXTURE(Fixture, "cuDNN's versions have their own limits" * doctest::test_suite("doubles")) {
  Case c = NewCase();
  Attention attention(c, NPUKIT_BFLOAT16, kGrouped);
  const Attention wide(c, NPUKIT_BFLOAT16, {1, 1, 1, 4, 128, 256, 256});
  CHECK(wide.PlanBackward().code == NPUKIT_OK);
  {
    const CudnnVersion version(91001);
    CHECK(attention.PlanForward().IsDeclinedFor("9.10.2"));
  }
  const CudnnVersion version(91200);
  CHECK(attention.PlanForward().code == NPUKIT_OK);
  CHECK(attention.PlanBackward().IsDeclinedFor("9.15.1"));
  CHECK(Attention(c, NPUKIT_BFLOAT16, {1, 1, 1, 4, 128, 8, 8}).PlanBackward().code == NPUKIT_OK);
  CHECK(wide.PlanForward().IsDeclinedFor("head size"));
  attention.attributes.dropout = 0.5;
  CHECK(attention.PlanForward().IsDeclinedFor("9.11 to 9.13"));
}

}  // namespace
}  // namespace npukit::conformance

#include "core/conformance/convolution.h"

#include "core/drivers/cuda/dnn/tests/harness.h"

namespace npukit::conformance {
namespace {

using StridesOf = Numbers (*)(const Numbers&);

// A 3-wide filter with a padding of 1, so the output has the input's size.
struct Layer {
  Layer(Case& c, DType dtype, const Numbers& images, int64_t filters, int64_t groups, StridesOf strides_of) {
    Numbers responses = images;
    responses[1] = filters;
    Numbers taps(images.size(), 3);
    taps[0] = filters;
    taps[1] = images[1] / groups;
    input = c.Strided(dtype, images, strides_of(images));
    weight = c.Strided(dtype, taps, strides_of(taps));
    out = c.Strided(dtype, responses, strides_of(responses));
    attributes = {.padding = Numbers(images.size() - 2, 1), .groups = groups};
  }

  bool Forward(Case& c) {
    return c.Run<kernels::Convolution>({.out = &out, .input = &input, .weight = &weight}, attributes);
  }

  double Expected(const Numbers& at) const {
    const int64_t first_channel = at[1] / (weight.sizes[0] / attributes.groups) * weight.sizes[1];
    double sum = 0;
    ForEachIndex(Numbers(weight.sizes.begin() + 1, weight.sizes.end()), [&](const Numbers& tap) {
      Numbers place = {at[0], first_channel + tap[0]};
      Numbers of_weight = {at[1], tap[0]};
      for (size_t d = 2; d < at.size(); ++d) {
        place.push_back(at[d] + tap[d - 1] - 1);
        of_weight.push_back(tap[d - 1]);
        if (place[d] < 0 || place[d] >= input.sizes[d]) {
          return;
        }
      }
      sum += input.At(place) * weight.At(of_weight);
    });
    return sum;
  }

  void Compare(const Case& c) const {
    ForEachIndex(out.sizes, [&](const Numbers& at) { c.Compare("out", out, at, Expected(at), 4); });
  }

  double LargestError() const {
    double error = 0;
    ForEachIndex(out.sizes, [&](const Numbers& at) { error = std::max(error, std::abs(out.At(at) - Expected(at))); });
    return error;
  }

  Planned PlanForward(const Session& session) const {
    return {session, {kernels::Convolution{}, attributes}, {&out, &input, &weight, nullptr}};
  }
  Planned PlanWeightGradient(const Session& session) const {
    return {session, {kernels::ConvolutionBackwardWeight{}, {.padding = attributes.padding}}, {&weight, &out, &input}};
  }

  Array input;
  Array weight;
  Array out;
  kernels::Convolution::Attributes attributes;
};

TEST_CASE_FIXTURE(Fixture, "the convolution kernels meet their definition, and decline no dtype, layout or window") {
  constexpr int kCases = 18;
  for (const auto check : {CheckConvolution, CheckConvolutionWithEpilogue, CheckConvolutionBackwardInput,
                           CheckConvolutionBackwardWeight}) {
    for (int number = 0; number < kCases; ++number) {
      Case c(session, number);
      check(c);
    }
  }
  CHECK_MESSAGE(session.passed == 4 * kCases, session.refusal);
}

TEST_CASE_FIXTURE(Fixture, "the usual layouts are not copied" * doctest::test_suite("doubles")) {
  const std::vector<Numbers> shapes = {{2, 4, 9}, {2, 4, 5, 6}, {1, 4, 3, 4, 5}, {3, 4, 1, 1}};
  for (const DType dtype : {NPUKIT_FLOAT16, NPUKIT_BFLOAT16, NPUKIT_FLOAT32}) {
    for (const StridesOf strides_of : {RowMajor, ChannelsLast}) {
      for (const Numbers& images : shapes) {
        for (const int64_t groups : {1, 2, 4}) {
          Case c = NewCase();
          Layer layer(c, dtype, images, 8, groups, strides_of);
          const uint64_t before = OwnKernelCount();
          REQUIRE_MESSAGE(layer.Forward(c), session.refusal);
          CHECK(OwnKernelCount() == before);
          layer.Compare(c);
        }
      }
    }
  }
}

TEST_CASE_FIXTURE(Fixture, "a size of 1 may have any stride" * doctest::test_suite("doubles")) {
  Case c = NewCase();
  Layer layer(c, NPUKIT_BFLOAT16, {1, 4, 1, 6}, 4, 4, ChannelsLast);
  layer.input.strides[0] = 0;
  layer.input.strides[2] = 1001;
  layer.weight.strides[1] = 77;
  layer.out.strides[2] = 0;
  const uint64_t before = OwnKernelCount();
  REQUIRE(layer.Forward(c));
  CHECK(OwnKernelCount() == before);
  layer.Compare(c);
}

TEST_CASE_FIXTURE(Fixture, "only the weight is copied if it lies otherwise" * doctest::test_suite("doubles")) {
  Case c = NewCase();
  Layer layer(c, NPUKIT_FLOAT16, {4, 8, 12, 12}, 8, 1, ChannelsLast);
  layer.weight.strides = RowMajor(layer.weight.sizes);
  CHECK(layer.PlanForward(session).traits.workspace_size < layer.weight.bytes.size() + 512);
  REQUIRE(layer.Forward(c));
  layer.Compare(c);
}

TEST_CASE_FIXTURE(Fixture, "float32 is cut to TF32 only if that is allowed" * doctest::test_suite("doubles")) {
  Case c = NewCase();
  Layer layer(c, NPUKIT_FLOAT32, {2, 8, 6, 6}, 8, 1, RowMajor);
  REQUIRE(layer.Forward(c));
  CHECK(layer.LargestError() < 1e-6);
  c.math_mode = NPUKIT_ALLOW_TF32;
  REQUIRE(layer.Forward(c));
  CHECK(layer.LargestError() > 1e-4);
  CHECK(layer.LargestError() < 1e-2);
}

TEST_CASE_FIXTURE(Fixture, "a fast deterministic engine is preferred, with a bounded workspace") {
  Case c = NewCase();
  const Planned planned = Layer(c, NPUKIT_FLOAT16, {2, 8, 6, 6}, 8, 1, RowMajor).PlanWeightGradient(session);
  REQUIRE(planned.code == NPUKIT_OK);
  CHECK(planned.traits.nondeterministic == 0);
  CHECK(planned.traits.workspace_size < 257 << 20);
}

TEST_CASE_FIXTURE(Fixture, "a fallback engine is not taken for its determinism" * doctest::test_suite("doubles")) {
  Case c = NewCase();
  const Planned planned = Layer(c, NPUKIT_FLOAT32, {2, 8, 6, 6}, 8, 1, RowMajor).PlanWeightGradient(session);
  REQUIRE(planned.code == NPUKIT_OK);
  CHECK(planned.traits.nondeterministic == 1);
}

TEST_CASE_FIXTURE(Fixture, "ReLU keeps a NaN") {
  Case c = NewCase();
  Layer layer(c, NPUKIT_FLOAT32, {1, 2, 8}, 2, 1, RowMajor);
  Array bias = c.Strided(NPUKIT_FLOAT32, {2}, {1});
  SetElement(bias, {0}, NAN);
  SetElement(bias, {1}, -100);
  REQUIRE(c.Run<kernels::ConvolutionWithEpilogue>(
      {.out = &layer.out, .input = &layer.input, .weight = &layer.weight, .bias = &bias},
      {.padding = {1}, .epilogue = NPUKIT_EPILOGUE_RELU}));
  CHECK(std::isnan(layer.out(0, 0, 3)));
  CHECK(layer.out(0, 1, 3) == 0);
}

TEST_CASE_FIXTURE(Fixture,
                  "some versions get half-precision volumes in channels-last" * doctest::test_suite("doubles")) {
  Case c = NewCase();
  const Layer layer(c, NPUKIT_FLOAT16, {2, 8, 4, 4, 4}, 8, 1, RowMajor);
  CHECK(layer.PlanForward(session).traits.workspace_size < layer.input.bytes.size());
  const CudnnVersion version(91002);
  CHECK(layer.PlanForward(session).traits.workspace_size > layer.input.bytes.size() + layer.out.bytes.size());
}

TEST_CASE_FIXTURE(Fixture, "a convolution that is wrong or beyond cuDNN is refused with its cause") {
  Case c = NewCase();
  Layer layer(c, NPUKIT_FLOAT16, {2, 4, 6, 6}, 8, 1, RowMajor);
  SUBCASE("mixed dtypes") {
    layer.weight.dtype = NPUKIT_FLOAT32;
    CHECK(layer.PlanForward(session).IsDeclinedFor("one dtype"));
  }
  SUBCASE("groups that disagree with the channels") {
    layer.attributes.groups = 2;
    CHECK(layer.PlanForward(session).code == NPUKIT_INVALID);
  }
  SUBCASE("a weight of another rank") {
    layer.weight.sizes.pop_back();
    CHECK(layer.PlanForward(session).code == NPUKIT_INVALID);
  }
  SUBCASE("a stride of 0") {
    layer.attributes.stride = {0, 1};
    CHECK(layer.PlanForward(session).IsDeclinedFor("out of range"));
  }
  SUBCASE("an output that is too small") {
    layer.out.sizes[3] = 5;
    CHECK(layer.PlanForward(session).IsDeclinedFor("each place of the filter"));
  }
  SUBCASE("a weight's gradient over more than 2^31 elements") {
    layer.input.sizes = {65, 4, 2048, 2048};
    layer.out.sizes = {65, 8, 2048, 2048};
    CHECK(layer.PlanWeightGradient(session).IsDeclinedFor("2^31"));
  }
}

}  // namespace
}  // namespace npukit::conformance

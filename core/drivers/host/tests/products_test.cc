// Products that are large enough for several tiles, slabs and panels, with ragged edges.
#include "core/conformance/operands.h"
#include "core/drivers/host/kernels/matrix_unit.h"
#include "core/drivers/host/tests/harness.h"

namespace npukit::host {
namespace {

using namespace conformance;

constexpr DType kDTypes[] = {NPUKIT_FLOAT32, NPUKIT_BFLOAT16, NPUKIT_FLOAT16};

// Mostly at an edge.
int64_t Place(Case& c, int64_t size) {
  return c.random() % 2 ? c.random() % size : c.random() % 2 ? size - 1 : std::min<int64_t>(c.random() % 2, size - 1);
}

void CheckMatmul(Session& session, int number, DType dtype) {
  Case c(session, number);
  constexpr int64_t kShapes[][3] = {{131, 70, 1101}, {530, 129, 33}, {11, 600, 514}, {100, 200, 1030}, {40, 80, 4203}};
  const auto [m, n, k] = kShapes[number % 5];
  Array out = c.New(dtype, {1, m, n}), a = c.New(dtype, {1, m, k}), b = c.New(dtype, {1, k, n}),
        bias = c.New(dtype, out.sizes);
  if (const int d = c.random() % 3) bias.strides[d] = 0;
  REQUIRE(c.Run<kernels::Matmul>({.out = &out, .a = &a, .b = &b, .bias = &bias}));
  for (int sample = 0; sample < 60; ++sample) {
    const int64_t i = Place(c, m), j = Place(c, n);
    double sum = bias(0, i, j);
    for (int64_t l = 0; l < k; ++l) sum += a(0, i, l) * b(0, l, j);
    c.Compare("out", out, {0, i, j}, sum, std::sqrt(k));
  }
}

TEST_CASE("large matmuls in any layout") {
  OnEachInstructionSet([] {
    Session session(Driver(), {.guard = 0});
    for (int number = 0; number < 30; ++number) CheckMatmul(session, number, kDTypes[number / 10]);
  });
}

TEST_CASE("matmuls as on a matrix unit") {
  Session session(Driver(), {.guard = 0});
  imitates_matrix_unit = true;
  for (int number = 0; number < 8; ++number) CheckMatmul(session, number, NPUKIT_BFLOAT16);
  imitates_matrix_unit = false;
}

void CheckPointwiseConvolution(Session& session, int number) {
  Case c(session, 3 * number);
  const DType dtype = kDTypes[number % 3];
  const int64_t images = 3, from = number % 4 < 2 ? 37 : 70, to = 107 - from,
                side = number < 6    ? 7
                       : number < 12 ? 15
                                     : 27;
  const auto batch = [&](int64_t channels) {
    Array array = c.New(dtype, {images, channels, side, side});
    if (c.random() % 2) array.strides = {channels * side * side, 1, channels * side, channels};
    return array;
  };
  Array x = batch(from), dx = batch(from), y = batch(to), dy = batch(to), bias = c.New(dtype, {to});
  Array w = c.New(dtype, {to, from, 1, 1}), dw = c.New(dtype, w.sizes);
  REQUIRE(c.Run<kernels::Convolution>({.out = &y, .input = &x, .weight = &w, .bias = &bias}));
  REQUIRE(c.Run<kernels::ConvolutionBackwardInput>({.grad_input = &dx, .grad_out = &dy, .weight = &w}));
  REQUIRE(c.Run<kernels::ConvolutionBackwardWeight>({.grad_weight = &dw, .grad_out = &dy, .input = &x}));
  for (int sample = 0; sample < 100; ++sample) {
    const int64_t n = Place(c, images), i = Place(c, from), o = Place(c, to), r = Place(c, side), s = Place(c, side);
    double sums[] = {bias(o), 0, 0};
    for (int64_t l = 0; l < from; ++l) sums[0] += w(o, l, 0, 0) * x(n, l, r, s);
    for (int64_t l = 0; l < to; ++l) sums[1] += w(l, i, 0, 0) * dy(n, l, r, s);
    ForEachIndex({images, side, side},
                 [&](const Numbers& at) { sums[2] += dy(at[0], o, at[1], at[2]) * x(at[0], i, at[1], at[2]); });
    c.Compare("out", y, {n, o, r, s}, sums[0], std::sqrt(from));
    c.Compare("grad_input", dx, {n, i, r, s}, sums[1], std::sqrt(to));
    c.Compare("grad_weight", dw, {o, i, 0, 0}, sums[2], std::sqrt(images) * side);
  }
}

TEST_CASE("convolutions with a filter of one place, whose panels span images") {
  OnEachInstructionSet([] {
    Session session(Driver(), {.guard = 0});
    for (int number = 0; number < 15; ++number) CheckPointwiseConvolution(session, number);
  });
}

void CheckWindows(Session& session, int number) {
  Case c(session, 3 * number);
  const bool pointwise = number % 4 == 0;
  const int64_t images = 2, from = number % 3 ? 5 : 70, to = 13;
  const int64_t more = number % 4 == 3 ? 3 : 0;  // For patches.
  const int64_t taps = pointwise ? 1 : Pick(c.random, 1, 3) + more;
  const int64_t stride = pointwise ? 1 : Pick(c.random, 1, 3) + more;
  const int64_t side = Pick(c.random, 7, taps > 1 && stride == 1 ? 17 : 40) + 8 * more;  // Larger ones are oneDNN's.
  const int64_t padding = pointwise ? 0 : Pick(c.random, 0, 3), dilation = Pick(c.random, 1, 2);
  const int64_t places = (side + 2 * padding - (taps - 1) * dilation - 1) / stride + 1;
  const auto batch = [&](int64_t channels, int64_t length, bool may_turn) {
    Array array = c.New(NPUKIT_FLOAT32, {images, channels, length, length});
    if (may_turn && c.random() % 2) array.strides = {channels * length * length, 1, channels * length, channels};
    return array;
  };
  Array x = batch(from, side, pointwise), y = batch(to, places, true), addend = batch(to, places, true);
  Array w = c.New(x.dtype, {to, from, taps, taps}), bias = c.New(x.dtype, {to}), scale = c.New(x.dtype, {to});
  REQUIRE(c.Run<kernels::ConvolutionWithEpilogue>(
      {.out = &y, .input = &x, .weight = &w, .bias = &bias, .scale = &scale, .addend = &addend},
      {.stride = {stride, stride},
       .padding = {padding, padding},
       .dilation = {dilation, dilation},
       .epilogue = NPUKIT_EPILOGUE_RELU}));
  for (int sample = 0; sample < 100; ++sample) {
    const int64_t n = Place(c, images), o = Place(c, to), r = Place(c, places), s = Place(c, places);
    double sum = 0;
    ForEachIndex({from, taps, taps}, [&](const Numbers& at) {
      const int64_t row = r * stride + at[1] * dilation - padding, column = s * stride + at[2] * dilation - padding;
      if (std::min(row, column) < 0 || std::max(row, column) >= side) return;
      sum += w(o, at[0], at[1], at[2]) * x(n, at[0], row, column);
    });
    const double expected = std::max(sum * scale(o) + bias(o) + addend(n, o, r, s), 0.0);
    c.Compare("out", y, {n, o, r, s}, expected, std::sqrt(from) * taps);
  }
}

TEST_CASE("convolutions with unfolded windows and an epilogue") {
  OnEachInstructionSet([] {
    Session session(Driver(), {.guard = 0});
    for (int number = 0; number < 32; ++number) CheckWindows(session, number);
  });
}

}  // namespace
}  // namespace npukit::host

// The named kernels against their definitions, in double.
#include <map>
#include <numeric>

#include "core/conformance/attention.h"
#include "core/conformance/checks.h"
#include "core/conformance/operands.h"

namespace npukit::conformance {
namespace {

double Finished(double x, int64_t epilogue) {
  return !epilogue ? x : epilogue == NPUKIT_EPILOGUE_RELU ? std::max(x, 0.0) : x * std::erfc(-x * M_SQRT1_2) / 2;
}

// Samples of the result are compared, so that a large product is quick. Every element must have been written.
void CheckProduct(Case& c, Array& out, Array& a, Array& b) {
  const int64_t batches = out.sizes[0], m = out.sizes[1], n = out.sizes[2], k = a.sizes[2];
  const int64_t epilogue = c.Varies(3) ? Pick(c.random, 1, 2) : 0;
  Array bias = c.New(out.dtype, out.sizes);
  if (c.Varies()) bias.strides[1] = 0;
  const double alpha = c.Varies(3) ? -0.5 : 1, beta = c.random() % 2 ? 0 : c.Varies() ? 2 : 1;
  Attributes attributes;
  if (alpha != 1) attributes.push_back({"alpha", {{.f64 = alpha}}});
  if (beta > 1) attributes.push_back({"beta", {{.f64 = beta}}});
  if (epilogue) attributes.push_back({"epilogue", {{.i = epilogue}}});
  if (!c.Run("matmul", {&out}, {&a, &b, beta ? &bias : nullptr}, attributes)) return;
  const auto compare = [&](int64_t batch, int64_t i, int64_t j) {
    double x = beta * bias(batch, i, j);
    for (int64_t l = 0; l < k; ++l) x += alpha * a(batch, i, l) * b(batch, l, j);
    c.Compare("out", out, {batch, i, j}, Finished(x, epilogue), std::sqrt(k));
  };
  for (int sample = 0; sample < 200; ++sample) {
    const int64_t batch = c.random() % batches, i = sample < 20 ? m - 1 : c.random() % m,
                  j = sample % 10 ? c.random() % n : n - 1;
    compare(batch, i, j);
  }
  ForEachIndex(out.sizes, [&](const Numbers& at) {
    if (std::isnan(out.At(at))) compare(at[0], at[1], at[2]);
  });
}

void MatmulOf(Case& c, int64_t batches, int64_t m, int64_t n, int64_t k) {
  const DType dtype = c.Float(), result = c.Varies(4) ? vm::ValueType(dtype) : dtype;
  Array out = c.New(result, {batches, m, n}), a = c.New(dtype, {batches, m, k}), b = c.New(dtype, {batches, k, n});
  if (c.Varies(8)) a.strides[Pick(c.random, 0, 2)] = 0;
  if (c.Varies(4)) b.strides[0] = 0;
  CheckProduct(c, out, a, b);
}

void Matmul(Case& c) {
  const Numbers lengths = {2, 1, 7, 9, 33, 100, 130, 301, 530};
  const int64_t m = c.Size(lengths), n = c.Size(lengths), k = c.Size(lengths);
  MatmulOf(c, m * n * k < 100000 ? Pick(c.random, 1, 3) : 1, m, n, k);
}

// One of the three sizes is `size`, and the others are small.
void ThinMatmul(Case& c, int64_t size, int which) {
  Numbers sizes(3);
  for (int64_t& other : sizes) other = PickFrom<int64_t>(c.random, {16, 17, 32});
  sizes[which] = size;
  MatmulOf(c, Pick(c.random, 1, 2), sizes[0], sizes[1], sizes[2]);
}

// How the square matrices of one operand lie.
struct Squares {
  bool transposed = false;
  int64_t batch_step = 1;  // In matrices.
};

// A library changes its kernel once all three sizes are large, and may skip its copies if they are whole tiles.
void LargeMatmul(Session& session) {
  constexpr int64_t kLargestInEveryLayout = 256;  // The larger ones take most of the time.
  int number = 0;
  const auto check = [&](int64_t size, int64_t batches, Squares left, Squares right) {
    Case c(session, 3 * number++);  // A plain one.
    c.at_offsets = true;
    const auto make = [&](Squares squares) {
      const int64_t down = squares.transposed ? 1 : size, across = squares.transposed ? size : 1;
      return c.Strided(NPUKIT_FLOAT32, {batches, size, size}, {squares.batch_step * size * size, down, across});
    };
    Array out = make({}), a = make(left), b = make(right);
    CheckProduct(c, out, a, b);
  };
  const int64_t largest = session.options.largest_cube;
  for (int64_t size = 32; size <= largest; size *= 2) {
    check(size, 2, {.batch_step = 2}, {.batch_step = 0});
    if (size > kLargestInEveryLayout) continue;
    check(size, 2, {.transposed = true, .batch_step = 0}, {.batch_step = 2});
    check(size, 1, {}, {.transposed = true});
    check(size - 1, 1, {}, {});
    check(size + 1, 1, {.transposed = true}, {.transposed = true});
  }
  check(largest - 1, 1, {.transposed = true}, {});
}

// `which` of the output, the input and the weight is computed from the other two.
void Convolution(Case& c, const char* name, int which, bool has_epilogue = false) {
  const int64_t rank = Pick(c.random, 1, 3), groups = c.Varies() ? Pick(c.random, 2, 3) : 1, from = c.Size({1, 2, 5}),
                to = c.Size({1, 3, 4});
  Numbers input = {2, groups * from}, weight = {groups * to, from}, output = {2, groups * to}, taps = {from};
  std::vector<vm::Scalar> stride, padding, dilation;
  for (int d = 0; d < rank; ++d) {
    stride.push_back({.i = 1 + c.Varies()}), padding.push_back({.i = Pick(c.random, 0, 2)}),
        dilation.push_back({.i = 1 + c.Varies()});
    input.push_back(Pick(c.random, 5, rank == 1 ? 20 : 8 - rank)), weight.push_back(Pick(c.random, 1, 3)),
        taps.push_back(weight.back());
    output.push_back((input.back() + 2 * padding[d].i - (weight.back() - 1) * dilation[d].i - 1) / stride[d].i + 1);
  }
  const DType dtype = c.Float();
  Array all[] = {c.New(dtype, output, false), c.New(dtype, input, false), c.New(dtype, weight, false)},
        bias = c.New(dtype, {groups * to}, false);
  Array scale = c.New(dtype, bias.sizes, false), addend = c.New(dtype, output, false);
  const bool scales = has_epilogue && !c.Varies(), adds = has_epilogue && !c.Varies();
  const int64_t epilogue = has_epilogue ? c.random() % 3 : 0;
  std::vector<Array*> inputs[] = {{&all[1], &all[2], &bias}, {&all[0], &all[2]}, {&all[0], &all[1]}};
  Attributes attributes = {
      {"stride", stride}, {"padding", padding}, {"dilation", dilation}, {"groups", {{.i = groups}}}};
  if (has_epilogue) inputs[0].insert(inputs[0].end(), {scales ? &scale : nullptr, adds ? &addend : nullptr});
  if (epilogue) attributes.push_back({"epilogue", {{.i = epilogue}}});
  if (!c.Run(name, {&all[which]}, inputs[which], attributes)) return;
  std::map<Numbers, std::pair<double, int>> sums;
  ForEachIndex(output, [&](const Numbers& place) {
    ForEachIndex(taps, [&](const Numbers& tap) {
      Numbers at[] = {place, {place[0], place[1] / to * from + tap[0]}, {place[1], tap[0]}};
      for (int d = 0; d < rank; ++d) {
        at[1].push_back(place[2 + d] * stride[d].i + tap[1 + d] * dilation[d].i - padding[d].i),
            at[2].push_back(tap[1 + d]);
        if (at[1].back() < 0 || at[1].back() >= input[2 + d]) return;
      }
      auto& [sum, count] = sums[at[which]];
      sum += all[(which + 1) % 3].At(at[(which + 1) % 3]) * all[(which + 2) % 3].At(at[(which + 2) % 3]), ++count;
    });
  });
  ForEachIndex(all[which].sizes, [&](const Numbers& at) {
    const double x =
        sums[at].first * (scales ? scale(at[1]) : 1) + (which ? 0 : bias(at[1])) + (adds ? addend.At(at) : 0);
    c.Compare("the result", all[which], at, Finished(x, epilogue), std::sqrt(sums[at].second + 1));
  });
}

void LayerNorm(Case& c, const char* name, int64_t length) {
  const DType dtype = c.Float();
  Array x = c.New(dtype, {9, length}), out = c.New(dtype, x.sizes), weight = c.New(dtype, {length}),
        bias = c.New(dtype, {length});
  Array mean = c.New(vm::ValueType(dtype), {9}), scale = mean;
  const bool affine = c.random() % 2;
  if (!c.Run(name, {&out, &mean, &scale}, {&x, affine ? &weight : nullptr, affine ? &bias : nullptr},
             {{"epsilon", {{.f64 = 0.01}}}}))
    return;
  for (int row = 0; row < 9; ++row) {
    double centre = 0, variance = 0.01;
    for (int64_t i = 0; i < length; ++i) centre += x(row, i) / length;
    for (int64_t i = 0; i < length; ++i) variance += std::pow(x(row, i) - centre, 2) / length;
    c.Compare("mean", mean, {row}, centre, 1);
    c.Compare("inverse_deviation", scale, {row}, 1 / std::sqrt(variance), 1);
    for (int64_t i = 0; i < length; ++i) {
      const double y = (x(row, i) - centre) / std::sqrt(variance);
      c.Compare("out", out, {row, i}, affine ? y * weight(i) + bias(i) : y, 1);
    }
  }
}

void Sort(Case& c, int64_t length) {
  const int64_t kept = c.Varies() ? Pick(c.random, 1, std::min<int64_t>(length, 9)) : length, descending = c.Varies();
  const auto dtype = c.plain ? NPUKIT_FLOAT32 : DType(c.random() % NPUKIT_DTYPE_COUNT);
  Array input = c.New(dtype, {3, length}), values = c.New(dtype, {3, kept}), indices = c.New(NPUKIT_INT64, {3, kept});
  if (!c.Run("sort", {&values, &indices}, {&input}, {{"descending", {{.i = descending}}}})) return;
  for (int row = 0; row < 3; ++row) {
    Numbers order(length);
    std::iota(order.begin(), order.end(), 0);
    std::ranges::stable_sort(order, {}, [&](int64_t i) { return descending ? -input(row, i) : input(row, i); });
    for (int64_t i = 0; i < kept; ++i)
      c.Compare("indices", indices, {row, i}, order[i], 0),
          c.Compare("values", values, {row, i}, input(row, order[i]), 0);
  }
}

void SmallAttention(Case& c, bool backward) {
  const int64_t key_heads = c.plain ? 1 : Pick(c.random, 1, 2);
  CheckAttention(c,
                 {.batches = Pick(c.random, 1, 2),
                  .heads = key_heads * (c.plain ? 1 : Pick(c.random, 1, 3)),
                  .key_heads = key_heads,
                  .queries = c.Size({1, 5, 50}),
                  .keys = c.Size({1, 37, 300}),
                  .features = c.Size({3, 32}),
                  .channels = c.Size({32, 5})},
                 backward);
}

// Both lengths are `size` while that is quick, and after that one of them is.
void LongAttention(Case& c, int64_t size, bool backward) {
  constexpr int64_t kLargestSquare = 129, kShort = 19;
  const bool many_queries = c.random() % 2;
  const int64_t other = size <= kLargestSquare ? size : kShort;
  CheckAttention(c,
                 {.batches = 2,
                  .heads = c.plain ? 2 : 4,
                  .key_heads = 2,
                  .queries = many_queries ? size : other,
                  .keys = many_queries ? other : size,
                  .features = 16,
                  .channels = c.plain ? 16 : 8},
                 backward);
}

using SizedCheck = std::function<void(Case&, int64_t size, int variant)>;

void AtEachSize(Session& session, int variants, const SizedCheck& check) {
  Random numbers(0);  // In order, the plain cases would all have the same place beside a power.
  for (const int64_t size : AroundPowersOfTwo(8)) {
    for (int variant = 0; variant < variants; ++variant) {
      Case c(session, Pick(numbers, 0, 1 << 20));
      c.at_offsets = true;
      check(c, size, variant);
    }
  }
}

void Unknown(Session& session) {
  const int64_t sizes[] = {1, 2, 2}, strides[] = {4, 2, 1};
  const npukit_operand matrix = {NPUKIT_FLOAT32, 3, sizes, strides},
                       operands[] = {matrix, matrix, matrix, {0, -1, nullptr, nullptr}};
  const vm::Scalar one = {.i = 1};
  const npukit_attribute attribute = {"no such attribute", 1, &one};
  for (const auto& [name, version, attributes, what] : {std::tuple{"no such kernel", 1u, 0u, "name"},
                                                        {"matmul", 1000u, 0u, "version"},
                                                        {"matmul", 1u, 1u, "attribute"}}) {
    const npukit_kernel kernel = {sizeof kernel, version, name, 4, attributes, operands, &attribute};
    npukit_plan* plan;
    npukit_traits traits = {sizeof traits, 0, 0};
    ExpectCode(NPUKIT_DECLINED, session.driver.prepare_kernel(0, &kernel, &plan, &traits),
               std::string("prepare_kernel with an unknown ") + what);
  }
}

}  // namespace

void AddKernelChecks(Checks& checks) {
  const auto add = [&](const std::string& name, int cases, const std::function<void(Case&)>& check) {
    checks.push_back({"kernels." + name, 2, [=](Session& session) {
                        for (int number = 0; number < cases; ++number) {
                          Case one(session, number);
                          check(one);
                        }
                      }});
  };
  add("matmul", 100, Matmul);
  for (int which = 0; const char* name : {"convolution", "convolution_backward_input", "convolution_backward_weight"})
    add(name, 12, [name, which = which++](Case& c) { Convolution(c, name, which); });
  add("convolution_with_epilogue", 24, [](Case& c) { Convolution(c, "convolution_with_epilogue", 0, true); });
  add("attention", 18, [](Case& c) { SmallAttention(c, false); });
  add("attention_backward", 18, [](Case& c) { SmallAttention(c, true); });
  for (const char* name : {"layer_norm", "layer_norm.compatible"})
    add(name, 24, [=](Case& c) { LayerNorm(c, name, c.Size({3, 16, 77, 1024, 2500})); });
  add("sort", 30, [](Case& c) { Sort(c, c.Size({1, 5, 64, 399})); });

  const auto add_sizes = [&](const std::string& name, int variants, const SizedCheck& check) {
    checks.push_back({"sizes." + name, 2, [=](Session& session) { AtEachSize(session, variants, check); }});
  };
  add_sizes("matmul", 3, ThinMatmul);
  checks.push_back({"sizes.large_matmul", 2, LargeMatmul});
  add_sizes("attention", 1, [](Case& c, int64_t size, int) { LongAttention(c, size, false); });
  add_sizes("attention_backward", 1, [](Case& c, int64_t size, int) { LongAttention(c, size, true); });
  add_sizes("layer_norm", 1, [](Case& c, int64_t size, int) { LayerNorm(c, "layer_norm", size); });
  add_sizes("sort", 1, [](Case& c, int64_t size, int) { Sort(c, size); });
  checks.push_back({"requests.unknown", 2, Unknown});
}

}  // namespace npukit::conformance

// The named kernels against their definitions, in double.
#include <map>
#include <numeric>

#include "core/conformance/checks.h"
#include "core/conformance/operands.h"
#include "core/vm/arithmetic.h"

namespace npukit::conformance {
namespace {

double Finished(double x, int64_t epilogue) {
  return !epilogue ? x : epilogue == NPUKIT_EPILOGUE_RELU ? std::max(x, 0.0) : x * std::erfc(-x * M_SQRT1_2) / 2;
}

void Matmul(Case& c) {
  const Numbers lengths = {2, 1, 7, 9, 33, 100, 130, 301, 530};
  const int64_t m = c.Size(lengths), n = c.Size(lengths), k = c.Size(lengths);
  const int64_t batches = m * n * k < 100000 ? Pick(c.random, 1, 3) : 1,
                epilogue = c.Varies(3) ? Pick(c.random, 1, 2) : 0;
  const DType dtype = c.Float(), result = c.Varies(4) ? vm::ValueType(dtype) : dtype;
  Array out = c.New(result, {batches, m, n}), a = c.New(dtype, {batches, m, k}), b = c.New(dtype, {batches, k, n}),
        bias = c.New(result, out.sizes);
  if (c.Varies()) bias.strides[1] = 0;
  if (c.Varies(8)) a.strides[Pick(c.random, 0, 2)] = 0;
  const double alpha = c.Varies(3) ? -0.5 : 1, beta = c.random() % 2 ? 0 : c.Varies() ? 2 : 1;
  Attributes attributes;
  if (alpha != 1) attributes.push_back({"alpha", {{.f64 = alpha}}});
  if (beta > 1) attributes.push_back({"beta", {{.f64 = beta}}});
  if (epilogue) attributes.push_back({"epilogue", {{.i = epilogue}}});
  if (!c.Run("matmul", {&out}, {&a, &b, beta ? &bias : nullptr}, attributes)) return;
  for (int sample = 0; sample < 200; ++sample) {
    const int64_t batch = c.random() % batches, i = sample < 20 ? m - 1 : c.random() % m,
                  j = sample % 10 ? c.random() % n : n - 1;
    double x = beta * bias(batch, i, j);
    for (int64_t l = 0; l < k; ++l) x += alpha * a(batch, i, l) * b(batch, l, j);
    c.Compare("out", out, {batch, i, j}, Finished(x, epilogue), std::sqrt(k));
  }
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

void Attention(Case& c, bool backward) {
  const int64_t heads = c.plain ? 1 : Pick(c.random, 1, 3), queries = c.Size({1, 5, 50}), keys = c.Size({1, 37, 300});
  const int64_t features = c.Size({3, 32}), channels = c.Size({32, 5}), causal = c.Varies();
  const double dropout = c.Varies() ? 0.25 : 0, scale = 0.7;
  const DType dtype = c.Float();
  Array q = c.New(dtype, {1, heads, queries, features}), k = c.New(dtype, {1, 1, keys, features}),
        v = c.New(dtype, {1, 1, keys, channels});
  Array out = c.New(dtype, {1, heads, queries, channels}), log_sum = c.New(vm::ValueType(dtype), {1, heads, queries});
  Array mask = c.New(c.Float(), {1, heads, queries, keys}), grad = c.New(dtype, out.sizes), dq = q, dk = k, dv = v;
  Array* masked = c.Varies() ? &mask : nullptr;
  Attributes attributes = {{"scale", {{.f64 = scale}}}};
  if (causal) attributes.push_back({"causal", {{.i = 1}}});
  if (dropout) attributes.push_back({"dropout", {{.f64 = dropout}}});
  const std::vector<vm::Scalar> scalars(dropout ? 2 : 0, {.i = 12});
  if (!c.Run("attention", {&out, &log_sum}, {&q, &k, &v, masked}, attributes, scalars)) return;
  c.session.passed -= backward;  // There it only gives the inputs.
  if (backward &&
      !c.Run("attention_backward", {&dq, &dk, &dv}, {&grad, &out, &log_sum, &q, &k, &v, masked}, attributes, scalars))
    return;
  std::vector<double> key_sums(keys * features), value_sums(keys * channels);
  for (int64_t row = 0; row < heads * queries; ++row) {
    const int64_t h = row / queries, l = row % queries, seen = causal ? std::min(l + 1, keys) : keys;
    std::vector<double> p(seen), slope(seen), result(channels), query_sums(features);
    double total = 0, mean = 0;
    for (int64_t s = 0; s < seen; ++s) {
      double score = masked ? mask(0, h, l, s) : 0;
      for (int64_t e = 0; e < features; ++e) score += scale * q(0, h, l, e) * k(0, 0, s, e);
      total += p[s] = std::exp(score);
    }
    for (int64_t s = 0; s < seen; ++s) {
      const double kept = (p[s] /= total) * (vm::Philox(12, 12, row * keys + s) >= dropout * 0x1p32) / (1 - dropout);
      for (int64_t i = 0; i < channels; ++i) {
        result[i] += kept * v(0, 0, s, i);
        slope[s] += kept * v(0, 0, s, i) * grad(0, h, l, i);
        value_sums[s * channels + i] += kept * grad(0, h, l, i);
      }
      mean += slope[s];
    }
    for (int64_t i = 0; backward && i < seen * features; ++i) {
      const int64_t s = i / features, e = i % features;
      query_sums[e] += scale * (slope[s] - p[s] * mean) * k(0, 0, s, e);
      key_sums[i] += scale * (slope[s] - p[s] * mean) * q(0, h, l, e);
    }
    c.Compare("logsumexp", log_sum, {0, h, l}, std::log(total), 1);
    for (int64_t i = 0; i < channels; ++i) c.Compare("out", out, {0, h, l, i}, result[i], 1);
    for (int64_t e = 0; backward && e < features; ++e) c.Compare("grad_query", dq, {0, h, l, e}, query_sums[e], 4);
  }
  for (int64_t i = 0; backward && i < keys * features; ++i)
    c.Compare("grad_key", dk, {0, 0, i / features, i % features}, key_sums[i], 8);
  for (int64_t i = 0; backward && i < keys * channels; ++i)
    c.Compare("grad_value", dv, {0, 0, i / channels, i % channels}, value_sums[i], 8);
}

void LayerNorm(Case& c, const char* name) {
  const int64_t length = c.Size({3, 16, 77, 1024, 2500});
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

void Sort(Case& c) {
  const int64_t length = c.Size({1, 5, 64, 399}),
                kept = c.Varies() ? Pick(c.random, 1, std::min<int64_t>(length, 9)) : length, descending = c.Varies();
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
  add("attention", 18, [](Case& c) { Attention(c, false); });
  add("attention_backward", 18, [](Case& c) { Attention(c, true); });
  for (const char* name : {"layer_norm", "layer_norm.compatible"}) add(name, 24, [=](Case& c) { LayerNorm(c, name); });
  add("sort", 30, Sort);
  checks.push_back({"requests.unknown", 2, Unknown});
}

}  // namespace npukit::conformance

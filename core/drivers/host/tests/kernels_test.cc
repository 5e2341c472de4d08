// The named kernels against their definitions, in double.
#include <deque>
#include <map>
#include <numeric>

#include "core/drivers/host/kernels/plan.h"
#include "core/drivers/host/tests/harness.h"
#include "core/vm/arithmetic.h"

namespace npukit::host {
namespace {

// Random values, with the dimensions in random order.
struct Array {
  Array(Random& random, DType dtype, Numbers given, bool gaps = true)
      : dtype(dtype), sizes(std::move(given)), strides(sizes.size()) {
    Numbers order(sizes.size());
    std::iota(order.rbegin(), order.rend(), 0);
    if (random() % 2) std::shuffle(order.begin(), order.end(), random);
    int64_t step = 1;
    for (const int64_t d : order) step = (strides[d] = step + (gaps && random() % 6 == 0)) * sizes[d];
    bytes.resize(step * vm::SizeOf(dtype));
    for (int64_t i = 0; i < step; ++i) {
      const double value = vm::IsFloat(dtype) ? std::uniform_real_distribution(-1.0, 1.0)(random) : Pick(random, -9, 9);
      vm::WriteElement(dtype, vm::Cast({.f64 = value}, NPUKIT_FLOAT64, dtype), &bytes[i * vm::SizeOf(dtype)]);
    }
  }

  template <class... Indices>
  double operator()(Indices... indices) const {
    int64_t at = 0, d = 0;
    ((at += indices * strides[d++]), ...);
    return vm::AsDouble(vm::ValueType(dtype), vm::ReadElement(dtype, &bytes[at * vm::SizeOf(dtype)]));
  }

  DType dtype;
  Numbers sizes, strides;
  std::vector<std::byte> bytes;
};

using Settings = std::vector<std::pair<const char*, std::vector<vm::Scalar>>>;

void Run(const char* name, const std::vector<Array*>& arrays, const Settings& settings,
         const std::vector<vm::Scalar>& scalars = {}) {
  static Pool pool(3);
  std::vector<npukit_operand> operands;
  std::deque<npukit_allocation> allocations;
  std::vector<npukit_buffer> buffers;
  const auto buffer_of = [&](std::vector<std::byte>& bytes) {
    return npukit_buffer{&allocations.emplace_back(bytes.data(), bytes.size()), 0, bytes.size(),
                         NPUKIT_READ | NPUKIT_WRITE, 0};
  };
  for (Array* array : arrays) {
    operands.push_back(
        array ? npukit_operand{array->dtype, int32_t(array->sizes.size()), array->sizes.data(), array->strides.data()}
              : npukit_operand{0, -1, nullptr, nullptr});
    buffers.push_back(array ? buffer_of(array->bytes) : npukit_buffer{});
  }
  std::vector<npukit_attribute> attributes;
  for (const auto& [key, values] : settings) attributes.push_back({key, values.size(), values.data()});
  const auto plan = MakePlan({sizeof(npukit_kernel), 1, name, uint32_t(operands.size()), uint32_t(attributes.size()),
                              operands.data(), attributes.data()},
                             pool);
  Scratch scratch;
  npukit_allocation workspace = {scratch.Reserve(plan->workspace_size), plan->workspace_size};
  plan->Run(pool, {sizeof(npukit_kernel_launch),
                   uint32_t(scalars.size()),
                   0,
                   buffers.data(),
                   scalars.data(),
                   {&workspace, 0, workspace.size, NPUKIT_WRITE, 0}});
}

// Collects the worst error, relative to the dtype's precision and to the size of a typical result.
struct Errors {
  void Add(const Array& of, double actual, double expected, double scale) {
    const double precision = of.dtype == NPUKIT_FLOAT64   ? 1e-13
                             : of.dtype == NPUKIT_FLOAT32 ? 4e-6
                             : of.dtype == NPUKIT_FLOAT16 ? 0x1p-10
                                                          : 0x1p-7;
    const double error = std::abs(actual - expected) / (precision * std::max(std::abs(expected), scale));
    worst = error <= worst ? worst : std::isnan(error) ? INFINITY : error;
  }
  double worst = 0;
};

DType AnyFloat(Random& random) {
  return PickFrom<DType>(random, {NPUKIT_FLOAT32, NPUKIT_FLOAT32, NPUKIT_FLOAT64, NPUKIT_FLOAT16, NPUKIT_BFLOAT16});
}

template <class Test>
void ForSeeds(int count, Test test) {
  OnEachInstructionSet([&] {
    for (int seed = 0; seed < count; ++seed) {
      CAPTURE(seed);
      Random random(seed);
      Errors errors;
      test(random, errors);
      CHECK(errors.worst <= 1);
    }
  });
}

TEST_CASE("matmul") {
  ForSeeds(120, [](Random& random, Errors& errors) {
    const Numbers lengths = {1, 2, 7, 9, 33, 100, 130, 301, 530};
    const int64_t m = PickFrom(random, lengths), n = PickFrom(random, lengths), k = PickFrom(random, lengths);
    const int64_t batches = m * n * k < 100000 ? Pick(random, 1, 3) : 1,
                  epilogue = random() % 2 ? 0 : Pick(random, 0, 2);
    const DType dtype = AnyFloat(random);
    Array out(random, dtype, {batches, m, n}), a(random, dtype, {batches, m, k}), b(random, dtype, {batches, k, n}),
        bias(random, dtype, out.sizes);
    if (random() % 2) bias.strides[1] = 0;
    if (random() % 10 == 0) a.strides[Pick(random, 0, 2)] = 0;
    const double alpha = random() % 3 ? 1 : -0.5, beta = random() % 2 ? 0 : 2;
    Run("matmul", {&out, &a, &b, beta ? &bias : nullptr},
        {{"alpha", {{.f64 = alpha}}}, {"beta", {{.f64 = beta}}}, {"epilogue", {{.i = epilogue}}}});
    for (int sample = 0; sample < 300; ++sample) {
      const int64_t batch = random() % batches, i = sample < 20 ? m - 1 : random() % m,
                    j = sample % 10 ? random() % n : n - 1;
      double x = beta * bias(batch, i, j);
      for (int64_t l = 0; l < k; ++l) x += alpha * a(batch, i, l) * b(batch, l, j);
      errors.Add(out, out(batch, i, j),
                 epilogue == 1   ? std::max(x, 0.0)
                 : epilogue == 2 ? x * std::erfc(-x * M_SQRT1_2) / 2
                                 : x,
                 std::sqrt(k));
    }
  });
}

TEST_CASE("convolution and its gradients") {
  ForSeeds(12, [](Random& random, Errors& errors) {
    const int64_t groups = Pick(random, 1, 3), from = Pick(random, 1, 9), to = Pick(random, 1, 9),
                  size = Pick(random, 1, 3);
    const int64_t stride = Pick(random, 1, 2), padding = Pick(random, 0, 2), dilation = Pick(random, 1, 2),
                  length = Pick(random, 5, 20);
    const int64_t places = (length + 2 * padding - (size - 1) * dilation - 1) / stride + 1;
    const DType dtype = random() % 3 ? NPUKIT_FLOAT32 : NPUKIT_BFLOAT16;
    const auto array = [&](const Numbers& sizes) { return Array(random, dtype, sizes, false); };
    Array input = array({2, groups * from, length}), weight = array({groups * to, from, size}),
          bias = array({groups * to});
    Array out = array({2, groups * to, places}), grad = array(out.sizes), grad_input = array(input.sizes),
          grad_weight = array(weight.sizes);
    const Settings settings = {{"stride", {{.i = stride}}},
                               {"padding", {{.i = padding}}},
                               {"dilation", {{.i = dilation}}},
                               {"groups", {{.i = groups}}}};
    Run("convolution", {&out, &input, &weight, &bias}, settings);
    Run("convolution_backward_input", {&grad_input, &grad, &weight}, settings);
    Run("convolution_backward_weight", {&grad_weight, &grad, &input}, settings);
    std::map<std::array<int64_t, 3>, double> inputs, weights;
    for (int64_t i = 0; i < 2 * groups * to * places; ++i) {
      const int64_t n = i % 2, o = i / 2 % (groups * to), place = i / 2 / (groups * to);
      double sum = bias(o);
      for (int64_t j = 0; j < from * size; ++j) {
        const int64_t c = j / size, channel = o / to * from + c, x = place * stride + j % size * dilation - padding;
        if (x < 0 || x >= length) continue;
        sum += input(n, channel, x) * weight(o, c, j % size);
        inputs[{n, channel, x}] += grad(n, o, place) * weight(o, c, j % size);
        weights[{o, c, j % size}] += grad(n, o, place) * input(n, channel, x);
      }
      errors.Add(out, out(n, o, place), sum, 4);
    }
    for (const auto& [at, sum] : inputs) errors.Add(out, grad_input(at[0], at[1], at[2]), sum, 4);
    for (const auto& [at, sum] : weights) errors.Add(out, grad_weight(at[0], at[1], at[2]), sum, 4);
  });
}

TEST_CASE("attention and its gradients") {
  ForSeeds(24, [](Random& random, Errors& errors) {
    const int64_t heads = Pick(random, 1, 3), queries = PickFrom<int64_t>(random, {1, 5, 50}),
                  keys = PickFrom<int64_t>(random, {1, 37, 300});
    const int64_t features = PickFrom<int64_t>(random, {3, 32}), channels = PickFrom<int64_t>(random, {5, 32}),
                  causal = random() % 2;
    const double dropout = random() % 2 ? 0 : 0.25, scale = 0.7;
    const DType dtype = AnyFloat(random);
    Array q(random, dtype, {1, heads, queries, features}), k(random, dtype, {1, 1, keys, features}),
        v(random, dtype, {1, 1, keys, channels});
    Array out(random, dtype, {1, heads, queries, channels}), log_sum(random, vm::ValueType(dtype), {1, heads, queries});
    Array mask(random, AnyFloat(random), {1, heads, queries, keys}), grad(random, dtype, out.sizes), dq = q, dk = k,
                                                                                                     dv = v;
    const Settings settings = {
        {"scale", {{.f64 = scale}}}, {"causal", {{.i = causal}}}, {"dropout", {{.f64 = dropout}}}};
    const std::vector<vm::Scalar> scalars(dropout ? 2 : 0, {.i = 12});
    Run("attention", {&out, &log_sum, &q, &k, &v, &mask}, settings, scalars);
    Run("attention_backward", {&dq, &dk, &dv, &grad, &out, &log_sum, &q, &k, &v, &mask}, settings, scalars);
    std::vector<double> key_sums(keys * features), value_sums(keys * channels);
    for (int64_t row = 0; row < heads * queries; ++row) {
      const int64_t h = row / queries, l = row % queries, seen = causal ? std::min(l + 1, keys) : keys;
      std::vector<double> p(seen), slope(seen), result(channels), query_sums(features);
      double total = 0, mean = 0;
      for (int64_t s = 0; s < seen; ++s) {
        double score = mask(0, h, l, s);
        for (int64_t e = 0; e < features; ++e) score += scale * q(0, h, l, e) * k(0, 0, s, e);
        total += p[s] = std::exp(score);
      }
      for (int64_t s = 0; s < seen; ++s) {
        const double kept = (p[s] /= total) * (vm::Philox(12, 12, row * keys + s) >= dropout * 0x1p32) / (1 - dropout);
        for (int64_t c = 0; c < channels; ++c) {
          result[c] += kept * v(0, 0, s, c);
          slope[s] += kept * v(0, 0, s, c) * grad(0, h, l, c);
          value_sums[s * channels + c] += kept * grad(0, h, l, c);
        }
        mean += slope[s];
      }
      for (int64_t i = 0; i < seen * features; ++i) {
        const int64_t s = i / features, e = i % features;
        query_sums[e] += scale * (slope[s] - p[s] * mean) * k(0, 0, s, e);
        key_sums[i] += scale * (slope[s] - p[s] * mean) * q(0, h, l, e);
      }
      errors.Add(log_sum, log_sum(0, h, l), std::log(total), 1);
      for (int64_t c = 0; c < channels; ++c) errors.Add(out, out(0, h, l, c), result[c], 1);
      for (int64_t e = 0; e < features; ++e) errors.Add(dq, dq(0, h, l, e), query_sums[e], 4);
    }
    for (int64_t i = 0; i < keys * features; ++i) errors.Add(dk, dk(0, 0, i / features, i % features), key_sums[i], 8);
    for (int64_t i = 0; i < keys * channels; ++i)
      errors.Add(dv, dv(0, 0, i / channels, i % channels), value_sums[i], 8);
  });
}

TEST_CASE("layer norm, in both variants") {
  ForSeeds(40, [](Random& random, Errors& errors) {
    const int64_t length = PickFrom<int64_t>(random, {3, 16, 77, 1024, 2500});
    const DType dtype = AnyFloat(random);
    Array x(random, dtype, {9, length}), out(random, dtype, x.sizes), weight(random, dtype, {length}), bias = weight;
    Array mean(random, vm::ValueType(dtype), {9}), scale = mean;
    const bool affine = random() % 2;
    Run(random() % 2 ? "layer_norm" : "layer_norm.compatible",
        {&out, &mean, &scale, &x, affine ? &weight : nullptr, affine ? &bias : nullptr},
        {{"epsilon", {{.f64 = 0.01}}}});
    for (int row = 0; row < 9; ++row) {
      double centre = 0, variance = 0.01;
      for (int64_t i = 0; i < length; ++i) centre += x(row, i) / length;
      for (int64_t i = 0; i < length; ++i) variance += std::pow(x(row, i) - centre, 2) / length;
      errors.Add(mean, mean(row), centre, 1);
      errors.Add(scale, scale(row), 1 / std::sqrt(variance), 1);
      for (int64_t i = 0; i < length; ++i) {
        const double y = (x(row, i) - centre) / std::sqrt(variance);
        errors.Add(out, out(row, i), affine ? y * weight(i) + bias(i) : y, 1);
      }
    }
  });
}

TEST_CASE("sort is stable") {
  ForSeeds(30, [](Random& random, Errors& errors) {
    const int64_t length = Pick(random, 1, 400),
                  kept = random() % 2 ? length : Pick(random, 1, std::min<int64_t>(length, 9)),
                  descending = random() % 2;
    const auto dtype = DType(random() % NPUKIT_DTYPE_COUNT);
    Array input(random, dtype, {3, length}), values(random, dtype, {3, kept}), indices(random, NPUKIT_INT64, {3, kept});
    Run("sort", {&values, &indices, &input}, {{"descending", {{.i = descending}}}});
    for (int row = 0; row < 3; ++row) {
      Numbers order(length);
      std::iota(order.begin(), order.end(), 0);
      std::ranges::stable_sort(order, {}, [&](int64_t i) { return descending ? -input(row, i) : input(row, i); });
      for (int64_t i = 0; i < kept; ++i)
        errors.worst += 2 * (indices(row, i) != order[i] || values(row, i) != input(row, order[i]));
    }
  });
}

TEST_CASE("a request that is unknown or wrong is refused") {
  Random random(0);
  Array a(random, NPUKIT_FLOAT32, {1, 2, 3}), square(random, NPUKIT_FLOAT32, {1, 2, 2}),
      whole(random, NPUKIT_INT32, {1, 2, 2});
  CHECK_THROWS_WITH(Run("fft", {&a}, {}), "unknown kernel or version");
  CHECK_THROWS_WITH(Run("matmul", {&a, &square, &a, nullptr}, {{"gamma", {{}}}}), "unknown attribute gamma");
  CHECK_THROWS_WITH(Run("matmul", {&whole, &whole, &whole, nullptr}, {}), "the inputs must be floats of one dtype");
  CHECK_THROWS_WITH(Run("matmul", {&a, &a, &a, nullptr}, {}), "operand 2 is [1, 2, 3], not [1, 3, 3]");
}

}  // namespace
}  // namespace npukit::host

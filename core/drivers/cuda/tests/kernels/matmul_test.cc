#include <doctest/doctest.h>

#include <thread>

#include "core/drivers/cuda/tests/kernels/planned.h"

namespace npukit::cuda::tests {
namespace {

using conformance::Pick;
using conformance::PickFrom;
using conformance::Random;

const std::vector<DType> kFloats = {NPUKIT_FLOAT16, NPUKIT_BFLOAT16, NPUKIT_FLOAT32, NPUKIT_FLOAT64};

// Relative to the sum, it allows one rounding before an epilogue and one after.
double PrecisionOf(DType dtype) {
  switch (dtype) {
    case NPUKIT_FLOAT16: return 0x1.2p-10;
    case NPUKIT_BFLOAT16: return 0x1.2p-7;
    case NPUKIT_FLOAT32: return 0x1p-20;
    default: return 0x1p-48;
  }
}

// With quarters, float32 sums the products exactly in any order.
void FillWithQuarters(Tensor& tensor, Random& random) {
  conformance::ForEachIndex(tensor.sizes,
                            [&](const Numbers& at) { tensor.Set(tensor.Offset(at), Pick(random, -6, 6) / 4.0); });
}

struct Product {
  // In row-major order, with no bias.
  Product(DType dtype, int64_t batches, int64_t rows, int64_t columns, int64_t depth)
      : out(dtype, {batches, rows, columns}), a(dtype, {batches, rows, depth}), b(dtype, {batches, depth, columns}) {}

  Tensor* addend() {
    Tensor* own = bias ? &*bias : nullptr;
    return bias_is_out ? &out : own;
  }
  Tensors tensors() { return {&out, &a, &b, addend()}; }
  Planned Plan() { return {kernels::Request(kernels::Matmul{}, attributes), tensors(), math_mode}; }

  void Fill(Random& random) {
    for (Tensor* input : {&a, &b, addend()}) {
      if (input) {
        FillWithQuarters(*input, random);
      }
    }
  }

  // Fails unless `result` is what `out` should become.
  void Compare(const Tensor& result) {
    conformance::ForEachIndex(out.sizes, [&](const Numbers& at) {
      double sum = 0;
      for (int64_t k = 0; k < a.sizes[2]; ++k) {
        sum += attributes.alpha * a(at[0], at[1], k) * b(at[0], k, at[2]);
      }
      if (addend() && attributes.beta != 0) {
        sum += attributes.beta * addend()->At(at);
      }
      const double expected = conformance::ApplyEpilogue(sum, attributes.epilogue);
      const double actual = result.At(at);
      const bool is_close = std::abs(actual - expected) <= PrecisionOf(out.dtype) * std::abs(sum);
      if (std::isnan(expected) ? !std::isnan(actual) : !is_close) {
        FAIL("at ", at[0], ", ", at[1], ", ", at[2], " it is ", actual, ", not ", expected);
      }
    });
  }

  void Check() {
    INFO(Describe(tensors()), "\nalpha ", attributes.alpha, ", beta ", attributes.beta, ", epilogue ",
         attributes.epilogue, ", the bias is out: ", bias_is_out);
    Product run = *this;
    run.Plan().RunOnce(run.tensors());
    Compare(run.out);
  }

  Tensor out;
  Tensor a;
  Tensor b;
  std::optional<Tensor> bias;
  bool bias_is_out = false;
  kernels::Matmul::Attributes attributes;
  uint32_t math_mode = 0;
};

Tensor WithStrides(const Tensor& like, const Numbers& strides) { return {like.dtype, like.sizes, strides}; }

Tensor ColumnMajor(const Tensor& like) { return WithStrides(like, {like.sizes[1] * like.sizes[2], 1, like.sizes[1]}); }

// Its dimensions come in any order, with gaps. An input's may be broadcast, or overlap.
Tensor InAnyLayout(DType dtype, const Numbers& sizes, bool is_input, Random& random) {
  Numbers order = {2, 1, 0};
  if (random() % 2) {
    std::shuffle(order.begin(), order.end(), random);
  }
  Numbers strides(3);
  int64_t step = 1;
  for (const int64_t dimension : order) {
    strides[dimension] = step + (random() % 6 == 0 ? Pick(random, 1, 3) : 0);
    step = strides[dimension] * sizes[dimension];
    if (sizes[dimension] == 1) {
      strides[dimension] = PickFrom<int64_t>(random, {0, 1, 5, int64_t{1} << 40});
    } else if (is_input && random() % (dimension == 0 ? 3 : 8) == 0) {
      strides[dimension] = random() % 4 == 0 ? 1 : 0;
    }
  }
  Tensor tensor(dtype, sizes, strides);
  if (random() % 3 == 0) {
    tensor.alignment = std::max(vm::SizeOf(dtype), 1 << Pick(random, 1, 3));
  }
  return tensor;
}

Product AnyProduct(const std::vector<DType>& dtypes, Random& random) {
  const Numbers lengths = {1, 1, 2, 3, 8, 17};
  const DType dtype = PickFrom(random, dtypes);
  const auto result_dtype = [&] { return random() % 4 == 0 ? vm::ValueType(dtype) : dtype; };
  Product product(dtype, Pick(random, 1, 3), PickFrom(random, lengths), PickFrom(random, lengths),
                  random() % 8 == 0 ? 260 : PickFrom(random, lengths));
  product.out = InAnyLayout(result_dtype(), product.out.sizes, false, random);
  product.a = InAnyLayout(dtype, product.a.sizes, true, random);
  product.b = InAnyLayout(dtype, product.b.sizes, true, random);
  switch (random() % 4) {
    case 0: product.bias = InAnyLayout(result_dtype(), product.out.sizes, true, random); break;
    case 1: product.bias = WithStrides(product.out, random() % 2 ? Numbers{0, 0, 1} : Numbers{0, 1, 0}); break;
    case 2: product.bias_is_out = true; break;
    default: break;
  }
  product.attributes.alpha = random() % 3 == 0 ? -0.5 : 1;
  product.attributes.beta = random() % 3 == 0 ? 2 : 1;
  product.attributes.epilogue = npukit_epilogue(random() % 4 == 0 ? Pick(random, 1, 2) : 0);
  product.Fill(random);
  return product;
}

// The products of a transformer, none of which needs a copy.
std::vector<Product> TransformerProducts(DType dtype) {
  std::vector<Product> products;
  for (const int64_t tokens : {1, 24}) {
    Product linear(dtype, 1, tokens, 40, 32);
    products.push_back(linear);  // The gradient of its input.
    linear.b = ColumnMajor(linear.b);
    products.push_back(linear);
    linear.bias = WithStrides(linear.out, {0, 0, 1});
    products.push_back(linear);
    linear.bias = linear.out;  // A residual.
    products.push_back(linear);

    Product weight_gradient(dtype, 1, 40, 32, tokens);
    weight_gradient.a = ColumnMajor(weight_gradient.a);
    weight_gradient.bias_is_out = true;
    products.push_back(weight_gradient);

    Product scores(dtype, 4, tokens, 19, 8);  // The heads are interleaved.
    scores.a = WithStrides(scores.a, {8, 32, 1});
    scores.b = WithStrides(scores.b, {8, 1, 32});
    scores.bias = WithStrides(scores.out, {0, 19, 1});
    scores.attributes.alpha = 0.125;
    products.push_back(scores);

    Product shared_weight(dtype, 3, tokens, 40, 32);
    shared_weight.b = WithStrides(shared_weight.b, {0, 1, 32});
    shared_weight.bias = WithStrides(shared_weight.out, {0, 0, 1});
    products.push_back(shared_weight);

    Product batched(dtype, 3, tokens, 40, 32);
    batched.bias = WithStrides(batched.out, {0, 0, 1});
    products.push_back(batched);
  }
  return products;
}

TEST_CASE("a transformer's products are right in every dtype") {
  Random random(1);
  for (const DType dtype : kFloats) {
    for (Product& product : TransformerProducts(dtype)) {
      product.Fill(random);
      product.Check();
    }
  }
}

TEST_CASE("products are right in any layout") {
  Random random(2);
  for (int trial = 0; trial < 40; ++trial) {
    AnyProduct({NPUKIT_BFLOAT16}, random).Check();
  }
}

TEST_CASE("products are right in any layout and dtype" * doctest::test_suite("long")) {
  Random random(3);
  for (int trial = 0; trial < 3000; ++trial) {
    AnyProduct(kFloats, random).Check();
  }
}

TEST_CASE("an epilogue keeps a NaN, and GELU is the exact one") {
  Random random(4);
  for (const npukit_epilogue epilogue : {NPUKIT_EPILOGUE_RELU, NPUKIT_EPILOGUE_GELU}) {
    Product product(NPUKIT_FLOAT32, 1, 8, 16, 4);
    product.bias = WithStrides(product.out, {0, 0, 1});
    product.attributes.epilogue = epilogue;
    product.Fill(random);
    product.a.Set(0, NAN);
    product.Check();
  }
}

TEST_CASE("a beta of 0 ignores the NaNs of the bias") {
  Random random(5);
  Product product(NPUKIT_FLOAT32, 2, 8, 16, 4);
  product.Fill(random);
  product.attributes.beta = 0;
  product.bias = WithStrides(product.out, {0, 0, 1});
  product.Check();
  product.bias_is_out = true;
  product.Check();
}

TEST_CASE("a long sum of 16-bit floats is never rounded on the way") {
  constexpr int64_t kDepth = 8194;
  for (const DType dtype : {NPUKIT_FLOAT16, NPUKIT_BFLOAT16}) {
    // The halves give 4097, which neither dtype has, and -4096.
    Product product(dtype, 1, 1, 1, kDepth);
    for (int64_t k = 0; k < kDepth; ++k) {
      product.a.Set(k, k < kDepth / 2 ? 1 : -1);
      product.b.Set(k, k < kDepth - 1 ? 1 : 0);
    }
    product.Check();
  }
}

TEST_CASE("a float32 bias is not rounded to the result's dtype") {
  Product product(NPUKIT_BFLOAT16, 1, 1, 1, 1);
  product.a.Set(0, 32);
  product.b.Set(0, -32);
  product.bias = Tensor(NPUKIT_FLOAT32, product.out.sizes);
  product.bias->Set(0, 1025);
  product.Check();
}

// Its factors need more bits than TF32 has.
Product FineProduct() {
  Product product(NPUKIT_FLOAT32, 1, 64, 64, 64);
  for (int64_t offset = 0; offset < product.a.capacity(); ++offset) {
    product.a.Set(offset, 1 + 0x1p-13);
    product.b.Set(offset, 1);
  }
  return product;
}

TEST_CASE("float32 is exact unless TF32 is allowed, and other dtypes are even then") {
  FineProduct().Check();
  Random random(6);
  for (const DType dtype : {NPUKIT_BFLOAT16, NPUKIT_FLOAT64}) {
    Product product(dtype, 1, 8, 8, 8);
    product.out = Tensor(vm::ValueType(dtype), product.out.sizes);
    product.math_mode = NPUKIT_ALLOW_TF32;
    product.Fill(random);
    product.Check();
  }
}

TEST_CASE("several threads run one plan on their own streams, each with its own bias") {
  constexpr int kThreads = 3;
  constexpr int kLaunches = 50;
  Random random(7);
  Product first(NPUKIT_FLOAT32, 1, 4, 8, 300);
  first.bias = WithStrides(first.out, {0, 0, 1});
  const Planned planned = first.Plan();

  std::vector<Product> products(kThreads * kLaunches, first);
  std::vector<Planned::Run> runs;
  runs.reserve(products.size());
  for (Product& product : products) {
    product.Fill(random);
    runs.emplace_back(planned, product.tensors());
  }
  std::vector<std::jthread> threads;
  threads.reserve(kThreads);
  for (int thread = 0; thread < kThreads; ++thread) {
    threads.emplace_back([&, thread] {
      const auto stream = TheSession().NewStream();
      for (int launch = 0; launch < kLaunches; ++launch) {
        CHECK(runs[thread * kLaunches + launch].Launch(stream.get()).code == NPUKIT_OK);
      }
    });
  }
  threads.clear();
  for (size_t i = 0; i < runs.size(); ++i) {
    runs[i].Finish();
    products[i].Compare(products[i].out);
  }
}

TEST_CASE("a launch waits behind an armed event") {
  Random random(8);
  Product product(NPUKIT_FLOAT32, 1, 8, 16, 4);
  product.bias = WithStrides(product.out, {0, 0, 1});
  product.attributes.epilogue = NPUKIT_EPILOGUE_RELU;
  product.Fill(random);
  const Planned planned = product.Plan();
  const Planned::Run run(planned, product.tensors());

  const Session& session = TheSession();
  const auto event = session.NewEvent();
  REQUIRE(session.driver.arm_event(event.get()).code == NPUKIT_OK);
  REQUIRE(session.driver.wait_event(session.stream.get(), event.get()).code == NPUKIT_OK);
  CHECK(run.Launch(session.stream.get()).code == NPUKIT_OK);
  REQUIRE(session.driver.signal_event(event.get()).code == NPUKIT_OK);
  run.Finish();
  product.Compare(product.out);
}

TEST_CASE("a graph replays a product, and takes new operands") {
  Random random(9);
  Product first(NPUKIT_FLOAT32, 1, 8, 16, 300);
  first.bias = WithStrides(first.out, {0, 0, 1});
  first.attributes.epilogue = NPUKIT_EPILOGUE_RELU;
  Product second = first;
  first.Fill(random);
  second.Fill(random);
  first.Plan().RunInGraph(first.tensors(), second.tensors());
  first.Compare(first.out);
  second.Compare(second.out);
}

TEST_CASE("what cuBLASLt cannot multiply is declined, and a wrong request is refused") {
  CHECK(Product(NPUKIT_INT32, 1, 2, 2, 2).Plan().code == NPUKIT_DECLINED);

  Product mixed(NPUKIT_FLOAT16, 1, 2, 2, 2);
  mixed.b.dtype = NPUKIT_BFLOAT16;
  CHECK(mixed.Plan().code == NPUKIT_DECLINED);

  Product deep(NPUKIT_FLOAT32, 1, 1, 1, 1);
  deep.a = Tensor(NPUKIT_FLOAT32, {1, 1, int64_t{1} << 31}, {0, 0, 0});
  deep.b = Tensor(NPUKIT_FLOAT32, {1, int64_t{1} << 31, 1}, {0, 0, 0});
  CHECK(deep.Plan().code == NPUKIT_DECLINED);

  Product unfit(NPUKIT_FLOAT32, 1, 2, 3, 4);
  unfit.b = Tensor(NPUKIT_FLOAT32, {1, 5, 3});
  CHECK(unfit.Plan().code == NPUKIT_INVALID);
}

// These depend on the algorithms that the double chooses.
TEST_SUITE("doubles") {
  TEST_CASE("a transformer's products need no copy") {
    for (Product& product : TransformerProducts(NPUKIT_BFLOAT16)) {
      INFO(Describe(product.tensors()));
      const Planned planned = product.Plan();
      CHECK(planned.code == NPUKIT_OK);
      CHECK(planned.traits.workspace_size == 0);
    }
  }

  TEST_CASE("the workspace is what the algorithm needs") {
    CHECK(Product(NPUKIT_FLOAT16, 1, 4, 8, 512).Plan().traits.workspace_size == 4 * 8 * sizeof(float));
  }

  TEST_CASE("TF32 is used if it is allowed") {
    Product product = FineProduct();
    product.math_mode = NPUKIT_ALLOW_TF32;
    product.Plan().RunOnce(product.tensors());
    CHECK(product.out(0, 0, 0) == 64);
  }
}

}  // namespace
}  // namespace npukit::cuda::tests

#include <doctest/doctest.h>

#include <cstring>
#include <limits>

#include "core/drivers/cuda/tests/kernels/planned.h"

namespace npukit::cuda::tests {
namespace {

using conformance::Pick;
using conformance::PickFrom;
using conformance::Random;

// Where the driver changes its method, for elements of less than 64 bits. For the others, the first two are half.
constexpr int64_t kNetworkTile = 4096;
constexpr int64_t kMostSelected = 1024;
constexpr int64_t kRadixTile = 3072;

enum class Contents { kAnyBits, kFewValues, kConstant, kFalling };

struct Shape {
  int64_t rows;
  int64_t length;
  int64_t kept;
};

void Fill(Tensor& tensor, Contents contents, Random& random) {
  constexpr double kInfinity = std::numeric_limits<double>::infinity();
  static const std::vector<double> kFew = {0.0, -0.0, 1, -1, 100, kInfinity, -kInfinity, NAN, -NAN};
  const int size = vm::SizeOf(tensor.dtype);
  for (int64_t offset = 0; offset < tensor.capacity(); ++offset) {
    const uint64_t bits = random();
    switch (contents) {
      case Contents::kAnyBits: std::memcpy(&tensor.bytes[offset * size], &bits, size); break;
      case Contents::kFewValues: tensor.Set(offset, PickFrom(random, kFew)); break;
      case Contents::kConstant: break;  // A NaN, or the greatest byte: the same key as padding has.
      case Contents::kFalling: tensor.Set(offset, double(-offset)); break;
    }
  }
}

// It holds every int64 and every double exactly.
long double ValueAt(const Tensor& tensor, int64_t offset) {
  const vm::Scalar value = vm::ReadElement(tensor.dtype, &tensor.bytes[offset * vm::SizeOf(tensor.dtype)]);
  if (vm::IsFloat(tensor.dtype)) {
    return vm::AsDouble(vm::ValueType(tensor.dtype), value);
  }
  return value.i;
}

Numbers ReferenceOrder(const Tensor& input, int64_t row, bool descending) {
  std::vector<long double> values(input.sizes[1]);
  for (int64_t column = 0; column < std::ssize(values); ++column) {
    values[column] = ValueAt(input, row * input.strides[0] + column * input.strides[1]);
  }
  const auto is_less = [&](int64_t i, int64_t j) {
    return values[i] < values[j] || (!std::isnan(values[i]) && std::isnan(values[j]));
  };
  Numbers order(values.size());
  std::iota(order.begin(), order.end(), 0);
  std::stable_sort(order.begin(), order.end(),
                   [&](int64_t i, int64_t j) { return descending ? is_less(j, i) : is_less(i, j); });
  return order;
}

// The values must be the input's own bits, so that zeros keep their signs.
void Compare(const Tensor& values, const Tensor& indices, const Tensor& input, bool descending) {
  const int size = vm::SizeOf(input.dtype);
  for (int64_t row = 0; row < input.sizes[0]; ++row) {
    const Numbers order = ReferenceOrder(input, row, descending);
    for (int64_t column = 0; column < values.sizes[1]; ++column) {
      const std::byte* value = &values.bytes[(row * values.strides[0] + column * values.strides[1]) * size];
      const std::byte* expected = &input.bytes[(row * input.strides[0] + order[column] * input.strides[1]) * size];
      if (indices(row, column) != order[column] || std::memcmp(value, expected, size) != 0) {
        FAIL("at ", row, ", ", column, " the value differs, or the index: ", indices(row, column), " for ",
             order[column]);
      }
    }
  }
}

void CheckSort(Tensor& values, Tensor& indices, Tensor& input, bool descending) {
  const Tensors tensors = {&values, &indices, &input};
  INFO(Describe(tensors), "\ndescending: ", descending);
  Planned(kernels::Request(kernels::Sort{}, {.descending = descending}), tensors).RunOnce(tensors);
  Compare(values, indices, input, descending);
}

void CheckDense(DType dtype, const Shape& shape, Contents contents, bool descending) {
  Random random(shape.length);
  Tensor input(dtype, {shape.rows, shape.length});
  Tensor values(dtype, {shape.rows, shape.kept});
  Tensor indices(NPUKIT_INT64, values.sizes);
  Fill(input, contents, random);
  CheckSort(values, indices, input, descending);
}

Tensor InAnyLayout(DType dtype, int64_t rows, int64_t length, Random& random) {
  const std::vector<Numbers> layouts = {{length, 1}, {length + 3, 1}, {1, rows}, {2 * length + 1, 2}};
  Tensor tensor(dtype, {rows, length}, PickFrom(random, layouts));
  tensor.alignment = vm::SizeOf(dtype);
  return tensor;
}

void CheckAtRandom(DType dtype, const Shape& shape, Random& random) {
  Tensor input = InAnyLayout(dtype, shape.rows, shape.length, random);
  Tensor values = InAnyLayout(dtype, shape.rows, shape.kept, random);
  Tensor indices = InAnyLayout(NPUKIT_INT64, shape.rows, shape.kept, random);
  Fill(input, random() % 2 ? Contents::kAnyBits : Contents::kFewValues, random);
  if (random() % 8 == 0) {
    input.strides[random() % 2] = 0;
  }
  CheckSort(values, indices, input, random() % 2);
}

TEST_CASE("short rows are sorted at every length around a power of two") {
  Random random(1);
  for (int64_t power = 2; power <= kNetworkTile; power *= 2) {
    for (const int64_t length : {power - 1, power, power + 1}) {
      const int64_t rows = Pick(random, 1, 2 + 3000 / length);
      CheckAtRandom(NPUKIT_FLOAT32, {rows, length, length}, random);
      CheckAtRandom(NPUKIT_FLOAT32, {rows, length, Pick(random, 1, length)}, random);
      CheckAtRandom(NPUKIT_FLOAT32, {rows, length, std::min<int64_t>(length, Pick(random, 1, 9))}, random);
    }
  }
}

TEST_CASE("the first of a long row are selected in several rounds") {
  Random random(2);
  for (const int64_t kept : {int64_t{1}, int64_t{50}, kMostSelected - 1, kMostSelected, kMostSelected + 1}) {
    CheckAtRandom(NPUKIT_FLOAT32, {2, kNetworkTile + 1, kept}, random);
    CheckAtRandom(NPUKIT_FLOAT32, {1, 4 * kNetworkTile + 7, kept}, random);
  }
  CheckDense(NPUKIT_FLOAT32, {1, 128256, 50}, Contents::kAnyBits, true);
}

TEST_CASE("long rows are sorted on both sides of a tile's end") {
  Random random(3);
  for (const int64_t length : {2 * kRadixTile - 1, 2 * kRadixTile, 2 * kRadixTile + 1}) {
    CheckDense(NPUKIT_FLOAT32, {2, length, length}, Contents::kAnyBits, false);
    CheckAtRandom(NPUKIT_FLOAT32, {2, length, length}, random);
    CheckAtRandom(NPUKIT_FLOAT32, {1, length, length - 1}, random);
  }
}

TEST_CASE("every method is stable, and keeps real elements apart from padding") {
  for (const Shape shape : {Shape{3, 37, 37}, Shape{1, kNetworkTile + 5, 20}, Shape{1, 5000, 5000}}) {
    for (const Contents contents : {Contents::kConstant, Contents::kFewValues, Contents::kFalling}) {
      CheckDense(NPUKIT_FLOAT32, shape, contents, false);
      CheckDense(NPUKIT_FLOAT32, shape, contents, true);
    }
  }
}

TEST_CASE("every dtype is sorted by every method") {
  Random random(4);
  for (int number = 0; number < NPUKIT_DTYPE_COUNT; ++number) {
    const auto dtype = DType(number);
    const int64_t tile = vm::SizeOf(dtype) == 8 ? kNetworkTile / 2 : kNetworkTile;
    for (const Shape shape : {Shape{5, 100, 100}, Shape{1, tile, tile}, Shape{2, tile + 1, tile / 4},
                              Shape{1, tile + 1, tile / 4 + 1}, Shape{1, tile + 1, tile + 1}}) {
      CheckAtRandom(dtype, shape, random);
    }
    CheckDense(dtype, {1, 300, 300}, Contents::kFewValues, number % 2 == 0);
    CheckDense(dtype, {2, tile + 1, tile + 1}, Contents::kAnyBits, number % 2 == 1);
  }
}

TEST_CASE("a block of the radix sort takes several tiles, and a row has many blocks") {
  const int64_t blocks = 16 * int64_t{TheSession().info.compute_units};
  const int64_t length = blocks * kRadixTile + 1000;
  CheckDense(NPUKIT_INT16, {1, length, length}, Contents::kAnyBits, false);
}

TEST_CASE("a graph replays a sort of several launches, and takes new operands") {
  Random random(6);
  for (const int64_t kept : {10, 5000}) {
    std::vector<Tensor> first = {{NPUKIT_FLOAT32, {1, kept}}, {NPUKIT_INT64, {1, kept}}, {NPUKIT_FLOAT32, {1, 5000}}};
    std::vector<Tensor> second = first;
    Fill(first[2], Contents::kAnyBits, random);
    Fill(second[2], Contents::kAnyBits, random);
    const Tensors tensors = {&first[0], &first[1], &first[2]};
    Planned(kernels::Request(kernels::Sort{}, {}), tensors).RunInGraph(tensors, {&second[0], &second[1], &second[2]});
    Compare(first[0], first[1], first[2], false);
    Compare(second[0], second[1], second[2], false);
  }
}

TEST_CASE("top-k needs little workspace, and a full sort as much as one copy") {
  const auto workspace_of = [](const Shape& shape) {
    Tensor input(NPUKIT_FLOAT32, {shape.rows, shape.length});
    Tensor values(NPUKIT_FLOAT32, {shape.rows, shape.kept});
    Tensor indices(NPUKIT_INT64, values.sizes);
    const Planned planned(kernels::Request(kernels::Sort{}, {}), {&values, &indices, &input});
    REQUIRE(planned.code == NPUKIT_OK);
    return planned.traits.workspace_size;
  };
  CHECK(workspace_of({100, kNetworkTile, kNetworkTile}) == 0);
  CHECK(workspace_of({1, 128256, 50}) < 16384);
  CHECK(workspace_of({1, 128256, 128256}) < 128256 * 9);
}

TEST_CASE("a wrong request or launch is refused") {
  const kernels::Request request(kernels::Sort{}, {});
  Tensor input(NPUKIT_FLOAT32, {2, 5000});
  Tensor values = input;
  Tensor indices(NPUKIT_INT64, input.sizes);
  Tensor short_input(NPUKIT_FLOAT32, {2, 4999});
  Tensor narrow_indices(NPUKIT_INT32, input.sizes);
  Tensor endless_input(NPUKIT_FLOAT32, {2, int64_t{1} << 31}, {0, 0});
  CHECK(Planned(request, {&values, &indices, &short_input}).code == NPUKIT_INVALID);
  CHECK(Planned(request, {&values, &narrow_indices, &input}).code == NPUKIT_DECLINED);
  CHECK(Planned(request, {&values, &indices, &endless_input}).code == NPUKIT_DECLINED);

  const Planned planned(request, {&values, &indices, &input});
  Planned::Run run(planned, {&values, &indices, &input});
  --run.workspace.extent;
  CHECK(run.Launch(TheSession().stream.get()).code == NPUKIT_INVALID);
}

TEST_CASE("many shapes at random" * doctest::test_suite("long")) {
  Random random(5);
  for (int trial = 0; trial < 400; ++trial) {
    const int64_t length = Pick(random, 1, int64_t{2} << Pick(random, 0, 15));
    const int64_t kept = random() % 2 ? length : Pick(random, 1, std::max<int64_t>(1, length >> Pick(random, 0, 8)));
    CheckAtRandom(DType(random() % NPUKIT_DTYPE_COUNT), {Pick(random, 1, 2 + 20000 / length), length, kept}, random);
  }
}

}  // namespace
}  // namespace npukit::cuda::tests

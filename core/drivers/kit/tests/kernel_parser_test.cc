// Requests and their parsers, each against the other and against the structs of driver.h.
#include "core/drivers/kit/kernel_parser.h"

#include <doctest/doctest.h>

#include <random>

#include "core/abi/kernel_request.h"

namespace npukit::kit {
namespace {

using kernels::Attention;
using kernels::AttributeSchema;
using kernels::Convolution;
using kernels::Matmul;
using kernels::Request;
using Names = std::vector<std::string>;
using Random = std::mt19937_64;

constexpr int64_t kSizes[] = {2, 3, 4, 5};
constexpr int64_t kStrides[] = {60, 20, 5, 1};
constexpr npukit_operand kTensor = {NPUKIT_FLOAT32, 4, kSizes, kStrides};
constexpr uint64_t kTensorBytes = 120 * sizeof(float);
constexpr size_t kSpatialRank = 2;

// Nothing is left to a Request, so that it can be wrong.
struct RawRequest {
  explicit RawRequest(const kernels::Schema& schema)
      : name(schema.name), version(schema.version), operands(schema.operands.size(), kTensor) {}

  npukit_kernel kernel() const {
    return {sizeof(npukit_kernel),
            version,
            name,
            uint32_t(operands.size()),
            uint32_t(attributes.size()),
            operands.data(),
            attributes.data(),
            nullptr,
            0,
            0};
  }

  const char* name;
  uint32_t version;
  std::vector<npukit_operand> operands;
  std::vector<npukit_attribute> attributes;
};

std::string Describe(npukit_status status) {
  if (status.code == NPUKIT_OK) {
    return "ok";
  }
  return (status.code == NPUKIT_DECLINED ? "declined: " : "invalid: ") + std::string(status.message);
}

template <class Kernel>
std::string Outcome(const RawRequest& request) {
  return Describe(Catching([&] { const Parsed<Kernel> parsed(request.kernel()); }));
}

Names NamesSent(const Request& request) {
  Names names;
  for (const npukit_attribute& attribute : request.attributes()) {
    names.emplace_back(attribute.name);
  }
  return names;
}

// Often the default.
template <class Value>
Value Draw(Random& random, const AttributeSchema& attribute) {
  if constexpr (std::is_same_v<Value, kernels::SpatialIntegers>) {
    return {Draw<int64_t>(random, attribute), Draw<int64_t>(random, attribute)};
  } else if constexpr (std::is_enum_v<Value>) {
    return Value(random() % attribute.choices);
  } else if constexpr (std::is_floating_point_v<Value>) {
    return attribute.default_value.f64 + double(random() % 3) / 4;
  } else {
    return Value(attribute.default_value.i + int64_t(random() % 2));
  }
}

template <class Attributes>
std::vector<double> Flattened(const Attributes& attributes) {
  std::vector<double> numbers;
  Attributes::ForEach(attributes, [&]<class Value>(const AttributeSchema&, const Value& value) {
    if constexpr (std::is_same_v<Value, kernels::SpatialIntegers>) {
      numbers.insert(numbers.end(), value.begin(), value.end());
    } else {
      numbers.push_back(double(value));
    }
  });
  return numbers;
}

template <class Kernel>
void CheckRoundTrips() {
  INFO(std::string(Kernel::kSchema.name));
  const std::vector<npukit_operand> operands(Kernel::kSchema.operands.size(), kTensor);
  for (int seed = 0; seed < 50; ++seed) {
    Random random(seed);
    typename Kernel::Attributes attributes;
    Kernel::Attributes::ForEach(attributes, [&]<class Value>(const AttributeSchema& attribute, Value& value) {
      value = Draw<Value>(random, attribute);
    });
    const Request request(Kernel{}, attributes, typename Kernel::Scalars{});
    const npukit_kernel kernel = request.With(operands);
    const Parsed<Kernel> parsed(kernel);
    CHECK(Flattened(parsed.attributes) == Flattened(attributes));
    CHECK(parsed.scalar_count == request.scalars().size());
    CHECK(kernels::FindSchema(kernel) == &Kernel::kSchema);
  }
}

TEST_CASE("every kernel's parser gives back the attributes of its request") {
#define NPUKIT_CHECK(Kernel) CheckRoundTrips<kernels::Kernel>();
  NPUKIT_NAMED_KERNELS(NPUKIT_CHECK)
#undef NPUKIT_CHECK
}

TEST_CASE("a request sends the attributes that drivers of ABI version 1 have always seen, and no other default") {
  CHECK(NamesSent(Request(Matmul{}, {})) == Names{});
  CHECK(NamesSent(Request(Matmul{}, {.beta = 0, .epilogue = NPUKIT_EPILOGUE_RELU})) == Names{"beta", "epilogue"});
  CHECK(NamesSent(Request(Convolution{}, {.stride = {1}, .padding = {0}, .dilation = {1}})) ==
        Names{"stride", "padding", "dilation", "groups"});
  CHECK(NamesSent(Request(Attention{}, {}, {.seed = 0, .offset = 0})) == Names{"scale"});
  CHECK(NamesSent(Request(kernels::LayerNorm{}, {})) == Names{"epsilon"});
  CHECK(NamesSent(Request(kernels::Sort{}, {})) == Names{"descending"});
}

TEST_CASE("attention has its scalars only with dropout") {
  CHECK(Request(Attention{}, {}, {.seed = 5, .offset = 8}).scalars().empty());
  const Request request(Attention{}, {.dropout = 0.5}, {.seed = 5, .offset = 8});
  REQUIRE(request.scalars().size() == 2);
  CHECK(request.scalars()[0].i == 5);
  CHECK(request.scalars()[1].i == 8);
}

TEST_CASE("an absent attribute has its default, in each spatial dimension") {
  const Parsed<Convolution> convolution(RawRequest(Convolution::kSchema).kernel());
  CHECK(convolution.attributes.stride.size() == kSpatialRank);
  CHECK(Flattened(convolution.attributes) == std::vector<double>{1, 1, 0, 0, 1, 1, 1});
  CHECK(Parsed<kernels::LayerNorm>(RawRequest(kernels::LayerNorm::kSchema).kernel()).attributes.epsilon == 1e-5);
}

TEST_CASE("what a parser does not know is declined, and what breaks the rules is invalid") {
  RawRequest request(Matmul::kSchema);
  const npukit_scalar values[] = {{.i = 3}, {.i = -1}};
  const int64_t zero_size[] = {2, 0, 4, 5};
  const int64_t negative_stride[] = {60, -20, 5, 1};
  std::string expected = "ok";
  SUBCASE("an absent bias") { request.operands[Matmul::kBias] = kernels::kAbsentOperand; }
  SUBCASE("another name") {
    request.name = "matmul2";
    expected = "declined: unknown kernel or version";
  }
  SUBCASE("a later version, with more operands") {
    request.version = 1000;
    request.operands.push_back(kTensor);
    expected = "declined: unknown kernel or version";
    CHECK(kernels::FindSchema(request.kernel()) == nullptr);
  }
  SUBCASE("another attribute") {
    request.attributes = {{"gamma", 1, values}};
    expected = "declined: unknown attribute gamma";
  }
  SUBCASE("an epilogue past the last") {
    request.attributes = {{"epilogue", 1, &values[0]}};
    expected = "declined: unknown epilogue 3";
  }
  SUBCASE("a negative epilogue") {
    request.attributes = {{"epilogue", 1, &values[1]}};
    expected = "declined: unknown epilogue -1";
  }
  SUBCASE("a later dtype") {
    request.operands[Matmul::kA].dtype = NPUKIT_DTYPE_COUNT;
    expected = "declined: unknown dtype";
  }
  SUBCASE("too many values") {
    request.attributes = {{"alpha", 2, values}};
    expected = "invalid: alpha has 2 values, not 1";
  }
  SUBCASE("too few operands") {
    request.operands.pop_back();
    expected = "invalid: matmul takes 4 operands, not 3";
  }
  SUBCASE("an absent input") {
    request.operands[Matmul::kB] = kernels::kAbsentOperand;
    expected = "invalid: operand 2 is absent, but not optional";
  }
  SUBCASE("an empty input") {
    request.operands[Matmul::kA].sizes = zero_size;
    expected = "invalid: operand 1 is empty: its sizes are [2, 0, 4, 5]";
  }
  SUBCASE("a negative stride") {
    request.operands[Matmul::kA].strides = negative_stride;
    expected = "invalid: operand 1 has a negative stride among [60, -20, 5, 1]";
  }
  CHECK(Outcome<Matmul>(request) == expected);
}

TEST_CASE("sizes and ranks are checked with their numbers") {
  RawRequest request(Matmul::kSchema);
  request.operands[Matmul::kBias] = kernels::kAbsentOperand;
  const Parsed<Matmul> matmul(request.kernel());
  CHECK_NOTHROW(matmul.ExpectSizes(Matmul::kA, matmul.SizesOf(Matmul::kB, 4)));
  CHECK_NOTHROW(matmul.ExpectSizes(Matmul::kBias, {7}));
  CHECK_THROWS_WITH(matmul.ExpectSizes(Matmul::kA, {7}), "operand 1 is [2, 3, 4, 5], not [7]");
  CHECK_THROWS_WITH(matmul.SizesOf(Matmul::kA, 3), "operand 1 is [2, 3, 4, 5], but needs 3 dimensions");
}

TEST_CASE("a launch must fit its plan") {
  constexpr uint64_t kWorkspace = 64;
  RawRequest request(Matmul::kSchema);
  request.operands[Matmul::kBias] = kernels::kAbsentOperand;
  const npukit_buffer input = {nullptr, 0, kTensorBytes, NPUKIT_READ, 0};
  npukit_buffer buffers[] = {{nullptr, 0, kTensorBytes, NPUKIT_WRITE, 0}, input, input, {}};
  npukit_kernel_launch launch = {sizeof launch, 0, 0, buffers, nullptr, {nullptr, 0, kWorkspace, NPUKIT_WRITE, 0}};
  std::string expected;
  SUBCASE("as planned") { expected = "ok"; }
  SUBCASE("a short input") {
    --buffers[Matmul::kB].extent;
    expected = "invalid: operand 2 has 479 bytes, not 480";
  }
  SUBCASE("an output that is only for reading") {
    buffers[Matmul::kOut] = input;
    expected = "invalid: operand 0 is not writable";
  }
  SUBCASE("a short workspace") {
    --launch.workspace.extent;
    expected = "invalid: the workspace has 63 bytes, not 64";
  }
  SUBCASE("a scalar") {
    launch.scalar_count = 1;
    expected = "invalid: it takes 0 scalars, not 1";
  }
  const Parsed<Matmul> matmul(request.kernel());
  CHECK(Describe(Catching([&] { matmul.CheckLaunch(launch, kWorkspace); })) == expected);
}

TEST_CASE("alignments and the math mode are read only from a struct that has them") {
  const RawRequest request(Matmul::kSchema);
  const uint32_t alignments[] = {16, 8, 1, 16};
  npukit_kernel kernel = request.kernel();
  kernel.alignments = alignments;
  kernel.math_mode = NPUKIT_ALLOW_TF32;
  const Parsed<Matmul> current(kernel);
  CHECK(current.allows_tf32);
  CHECK(current.operands[Matmul::kA].alignment == 8);
  CHECK(current.operands[Matmul::kB].alignment == sizeof(float));
  kernel.struct_size = offsetof(npukit_kernel, alignments);
  const Parsed<Matmul> older(kernel);
  CHECK(!older.allows_tf32);
  CHECK(older.operands[Matmul::kA].alignment == sizeof(float));

  const npukit_buffer buffer = {nullptr, 8, kTensorBytes, NPUKIT_READ | NPUKIT_WRITE, 0};
  const std::vector<npukit_buffer> buffers(4, buffer);
  const npukit_kernel_launch launch = {sizeof launch, 0, 0, buffers.data(), nullptr, {}};
  CHECK_NOTHROW(older.CheckLaunch(launch, 0));
  CHECK_THROWS_WITH(current.CheckLaunch(launch, 0), "operand 0 is at offset 8, which is no multiple of 16");
}

TEST_CASE("a launch gives attention's keys their length, and packed ones their strides") {
  using kernels::AttentionV2;
  const std::vector<npukit_operand> operands(AttentionV2::kSchema.operands.size(), kTensor);
  const Request request(AttentionV2{}, {.variable_length = true, .packed_keys = true}, {0, 0, 0});
  const Parsed<AttentionV2> attention(request.With(operands));
  const Operand key = attention.operands[AttentionV2::kKey].AtLength(2);
  CHECK(key.sizes == Sizes{2, 3, 2, 5});
  CHECK(key.strides == Sizes{30, 10, 5, 1});
  CHECK(attention.operands[AttentionV2::kMask].AtLength(2).strides == Sizes{60, 20, 5, 1});

  std::vector<npukit_buffer> buffers(operands.size(), {nullptr, 0, kTensorBytes, NPUKIT_READ | NPUKIT_WRITE, 0});
  buffers[AttentionV2::kKey].extent = key.Extent();
  const auto launch_with = [&](int64_t length) {
    const npukit_scalar scalars[] = {{.i = 0}, {.i = 0}, {.i = length}};
    const npukit_kernel_launch launch = {sizeof launch, 3, 0, buffers.data(), scalars, {}};
    return Describe(Catching([&] { attention.CheckLaunch(launch, 0); }));
  };
  CHECK(launch_with(2) == "ok");
  CHECK(launch_with(3) == "invalid: operand 3 has 240 bytes, not 360");
  CHECK(launch_with(5) == "invalid: operand 3 is [2, 3, 4, 5], and cannot have the length 5");
}

TEST_CASE("a schema counts its kernel's multiply-adds") {
  const std::vector<npukit_operand> operands(kernels::kMostOperands, kTensor);
  CHECK(Matmul::kSchema.multiply_adds(operands.data()) == 120 * 4);
  CHECK(Convolution::kSchema.multiply_adds(operands.data()) == 120 * 60);
  CHECK(kernels::AttentionBackward::kSchema.multiply_adds(operands.data()) == 5 * 120 * 4);
  CHECK(kernels::LayerNorm::kSchema.multiply_adds(operands.data()) == 0);
}

}  // namespace
}  // namespace npukit::kit

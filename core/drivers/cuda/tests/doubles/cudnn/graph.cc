#include "core/drivers/cuda/tests/doubles/cudnn/graph.h"

#include <algorithm>
#include <set>

namespace npukit::cuda::doubles::cudnn {
namespace {

struct PointwiseMode {
  cudnnPointwiseMode_t mode;
  std::string_view name;
  size_t arity;
};

constexpr PointwiseMode kPointwiseModes[] = {
    {CUDNN_POINTWISE_IDENTITY, "identity", 1}, {CUDNN_POINTWISE_EXP, "exp", 1},
    {CUDNN_POINTWISE_LOG, "log", 1},           {CUDNN_POINTWISE_GEN_INDEX, "index", 1},
    {CUDNN_POINTWISE_ADD, "add", 2},           {CUDNN_POINTWISE_SUB, "sub", 2},
    {CUDNN_POINTWISE_MUL, "mul", 2},           {CUDNN_POINTWISE_DIV, "div", 2},
    {CUDNN_POINTWISE_CMP_GE, "ge", 2},         {CUDNN_POINTWISE_BINARY_SELECT, "select", 3},
};

struct Ports {
  cudnnBackendDescriptorType_t type;
  std::string_view name;
  std::vector<Name> tensors;
  Name settings;
  int result = -1;  // By default the last.
  Name alpha = settings;
  Name beta = settings;
};

#define ATTRIBUTE(name) CUDNN_ATTR_OPERATION_##name
// clang-format off
#define CONVOLUTION(type, prefix, x, w, y, result) \
  {CUDNN_BACKEND_OPERATION_CONVOLUTION_##type##_DESCRIPTOR, "convolution", \
   {ATTRIBUTE(CONVOLUTION_##prefix##_##x), ATTRIBUTE(CONVOLUTION_##prefix##_##w), ATTRIBUTE(CONVOLUTION_##prefix##_##y)}, \
   ATTRIBUTE(CONVOLUTION_##prefix##_CONV_DESC), result, \
   ATTRIBUTE(CONVOLUTION_##prefix##_ALPHA), ATTRIBUTE(CONVOLUTION_##prefix##_BETA)}
// clang-format on

const std::vector<Ports> kPorts = {
    CONVOLUTION(FORWARD, FORWARD, X, W, Y, kY),
    CONVOLUTION(BACKWARD_DATA, BWD_DATA, DX, W, DY, kX),
    CONVOLUTION(BACKWARD_FILTER, BWD_FILTER, X, DW, DY, kW),
    {CUDNN_BACKEND_OPERATION_POINTWISE_DESCRIPTOR,
     "pointwise",
     {ATTRIBUTE(POINTWISE_XDESC), ATTRIBUTE(POINTWISE_BDESC), ATTRIBUTE(POINTWISE_TDESC), ATTRIBUTE(POINTWISE_YDESC)},
     ATTRIBUTE(POINTWISE_PW_DESCRIPTOR)},
    {CUDNN_BACKEND_OPERATION_MATMUL_DESCRIPTOR,
     "matmul",
     {ATTRIBUTE(MATMUL_ADESC), ATTRIBUTE(MATMUL_BDESC), ATTRIBUTE(MATMUL_CDESC)},
     ATTRIBUTE(MATMUL_DESC)},
    {CUDNN_BACKEND_OPERATION_REDUCTION_DESCRIPTOR,
     "reduction",
     {ATTRIBUTE(REDUCTION_XDESC), ATTRIBUTE(REDUCTION_YDESC)},
     ATTRIBUTE(REDUCTION_DESC)},
    {CUDNN_BACKEND_OPERATION_RESHAPE_DESCRIPTOR,
     "reshape",
     {ATTRIBUTE(RESHAPE_XDESC), ATTRIBUTE(RESHAPE_YDESC)},
     ATTRIBUTE(RESHAPE_XDESC)},
    {CUDNN_BACKEND_OPERATION_RNG_DESCRIPTOR,
     "rng",
     {ATTRIBUTE(RNG_SEED), ATTRIBUTE(RNG_OFFSET_DESC), ATTRIBUTE(RNG_YDESC)},
     ATTRIBUTE(RNG_DESC)},
};

#undef CONVOLUTION
#undef ATTRIBUTE

const Ports& PortsOf(const Descriptor& descriptor) {
  const auto found = std::ranges::find(kPorts, descriptor.type, &Ports::type);
  Require(found != kPorts.end(), "the descriptor is not an operation", CUDNN_STATUS_BAD_PARAM_DESCRIPTOR_TYPE);
  return *found;
}

void RequireShape(bool condition, const char* rule) { Require(condition, rule, CUDNN_STATUS_BAD_PARAM_SHAPE_MISMATCH); }

void CheckConvolution(const Operation& operation, const Descriptor::Attribute& alpha,
                      const Descriptor::Attribute& beta) {
  const Descriptor& window = operation.settings;
  const Integers& x = operation.tensors[kX].sizes;
  const Integers& w = operation.tensors[kW].sizes;
  const Integers& y = operation.tensors[kY].sizes;
  const size_t rank = window.Integer(CUDNN_ATTR_CONVOLUTION_SPATIAL_DIMS);
  const Integers& before = window.At(CUDNN_ATTR_CONVOLUTION_PRE_PADDINGS).integers;
  const Integers& after = window.At(CUDNN_ATTR_CONVOLUTION_POST_PADDINGS).integers;
  const Integers& dilations = window.At(CUDNN_ATTR_CONVOLUTION_DILATIONS).integers;
  const Integers& strides = window.At(CUDNN_ATTR_CONVOLUTION_FILTER_STRIDES).integers;
  for (const Integers* list : {&before, &after, &dilations, &strides}) {
    Require(list->size() == rank, "a list does not have a value for each spatial dimension");
  }
  Require(x.size() == rank + 2, "the tensors do not have two dimensions besides the spatial ones");
  Require(x[0] == y[0] && y[1] == w[0], "the batches or the filters differ");
  Require(x[1] % w[1] == 0 && w[0] % (x[1] / w[1]) == 0, "the groups do not divide the channels");
  for (size_t d = 0; d < rank; ++d) {
    Require(before[d] >= 0 && after[d] >= 0 && dilations[d] > 0 && strides[d] > 0, "a window is out of range");
    const int64_t room = x[2 + d] + before[d] + after[d] - (w[2 + d] - 1) * dilations[d] - 1;
    Require(room >= 0 && y[2 + d] == room / strides[d] + 1, "the output has another spatial size");
  }
  const bool is_double = window.Integer(CUDNN_ATTR_CONVOLUTION_COMP_TYPE) == CUDNN_DATA_DOUBLE;
  const cudnnBackendAttributeType_t factor = is_double ? CUDNN_TYPE_DOUBLE : CUDNN_TYPE_FLOAT;
  Require(alpha.type == factor && beta.type == factor, "alpha and beta are not in the precision of the computation");
  Require(
      alpha.real == 1 && beta.real == 0 && window.Integer(CUDNN_ATTR_CONVOLUTION_CONV_MODE) == CUDNN_CROSS_CORRELATION,
      "the double has only a plain cross-correlation", CUDNN_STATUS_NOT_SUPPORTED);
}

std::string_view CheckPointwise(const Operation& operation) {
  const auto mode = cudnnPointwiseMode_t(operation.settings.Integer(CUDNN_ATTR_POINTWISE_MODE));
  const PointwiseMode* known = std::ranges::find(kPointwiseModes, mode, &PointwiseMode::mode);
  Require(known != std::end(kPointwiseModes), "the double lacks this pointwise mode", CUDNN_STATUS_NOT_SUPPORTED);
  Require(operation.result == known->arity, "the mode takes another number of arguments");
  Require(mode != CUDNN_POINTWISE_GEN_INDEX || operation.settings.Has(CUDNN_ATTR_POINTWISE_AXIS),
          "an index needs an axis");
  const Integers& sizes = operation.output().sizes;
  RequireShape(operation.tensors[0].sizes == sizes, "the first argument and the result have different sizes");
  for (const Tensor& tensor : operation.tensors) {
    for (size_t d = 0; d < sizes.size(); ++d) {
      RequireShape(tensor.sizes[d] == sizes[d] || tensor.sizes[d] == 1, "an argument cannot be broadcast");
    }
  }
  return known->name;
}

// Several heads of the result may share one of `b`, or of a reduction's result.
void CheckMatmul(const Operation& operation) {
  const Integers& a = operation.tensors[0].sizes;
  const Integers& b = operation.tensors[1].sizes;
  RequireShape(a.size() == 4 && a[0] == b[0] && a[1] % b[1] == 0 && a[3] == b[2], "the factors do not agree");
  RequireShape(operation.output().sizes == Integers{a[0], a[1], a[2], b[3]}, "the product has other sizes");
}

std::string_view CheckReduction(const Operation& operation) {
  const Integers& terms = operation.tensors[0].sizes;
  const Integers& sums = operation.output().sizes;
  for (size_t d = 0; d < terms.size(); ++d) {
    RequireShape(sums[d] == terms[d] || sums[d] == 1 || (d == 1 && terms[d] % sums[d] == 0),
                 "a reduction's result has other sizes");
  }
  const int64_t combine = operation.settings.Integer(CUDNN_ATTR_REDUCTION_OPERATOR);
  Require(combine == CUDNN_REDUCE_TENSOR_ADD || combine == CUDNN_REDUCE_TENSOR_MAX, "the double lacks this reduction",
          CUDNN_STATUS_NOT_SUPPORTED);
  return combine == CUDNN_REDUCE_TENSOR_ADD ? "sum" : "max";
}

void CheckReshape(const Operation& operation) {
  Tensor swapped = operation.tensors[0];
  std::reverse(swapped.sizes.end() - 2, swapped.sizes.end());
  std::reverse(swapped.strides.end() - 2, swapped.strides.end());
  const Tensor& result = operation.output();
  Require(result.sizes == swapped.sizes && result.strides == swapped.strides, "the double only reshapes to transpose",
          CUDNN_STATUS_NOT_SUPPORTED);
}

void CheckRandom(const Operation& operation) {
  const double probability = operation.settings.At(CUDNN_ATTR_RNG_BERNOULLI_DIST_PROBABILITY).real;
  Require(operation.settings.Integer(CUDNN_ATTR_RNG_DISTRIBUTION) == CUDNN_RNG_DISTRIBUTION_BERNOULLI &&
              probability >= 0 && probability <= 1,
          "the distribution is not Bernoulli's, with a probability");
  for (const Tensor& state : {operation.tensors[0], operation.tensors[1]}) {
    Require(state.type == CUDNN_DATA_INT64 && state.Count() == 1, "a seed or an offset is not one int64");
  }
}

}  // namespace

Tensor::Tensor(const Descriptor& descriptor)
    : id(descriptor.Integer(CUDNN_ATTR_TENSOR_UNIQUE_ID)),
      type(cudnnDataType_t(descriptor.Integer(CUDNN_ATTR_TENSOR_DATA_TYPE))),
      alignment(descriptor.Integer(CUDNN_ATTR_TENSOR_BYTE_ALIGNMENT)),
      sizes(descriptor.At(CUDNN_ATTR_TENSOR_DIMENSIONS).integers),
      strides(descriptor.At(CUDNN_ATTR_TENSOR_STRIDES).integers),
      is_virtual(descriptor.Integer(CUDNN_ATTR_TENSOR_IS_VIRTUAL) != 0),
      is_by_value(descriptor.Integer(CUDNN_ATTR_TENSOR_IS_BY_VALUE) != 0) {
  Require(sizes.size() == strides.size(), "there are not as many strides as dimensions");
  Require(std::ranges::min(sizes) > 0 && std::ranges::min(strides) >= 0, "a size or a stride is out of range");
  Require(alignment > 0 && alignment % ElementSize() == 0, "the alignment is not a multiple of the element's size");
  Require(!is_by_value || (!is_virtual && Count() == 1), "only a scalar that is not virtual is passed by value");
}

int64_t Tensor::ElementSize() const {
  switch (type) {
    case CUDNN_DATA_BOOLEAN: return 1;
    case CUDNN_DATA_HALF:
    case CUDNN_DATA_BFLOAT16: return 2;
    case CUDNN_DATA_FLOAT:
    case CUDNN_DATA_INT32: return 4;
    case CUDNN_DATA_DOUBLE:
    case CUDNN_DATA_INT64: return 8;
    default: throw Refusal(CUDNN_STATUS_NOT_SUPPORTED_DATA_TYPE, "the double lacks this data type");
  }
}

int64_t Tensor::Count() const {
  int64_t count = 1;
  for (const int64_t size : sizes) {
    count *= size;
  }
  return count;
}

int64_t Tensor::Extent() const {
  int64_t last = 0;
  for (size_t d = 0; d < sizes.size(); ++d) {
    last += (sizes[d] - 1) * strides[d];
  }
  return (last + 1) * ElementSize();
}

Operation::Operation(const Descriptor& descriptor) : settings(descriptor.Child(PortsOf(descriptor).settings)) {
  const Ports& ports = PortsOf(descriptor);
  name = ports.name;
  for (const Name port : ports.tensors) {
    if (descriptor.Has(port)) {
      tensors.emplace_back(descriptor.Child(port));
      RequireShape(tensors.back().sizes.size() == tensors[0].sizes.size() && tensors[0].sizes.size() >= 3,
                   "the tensors do not have one rank, of 3 or more");
    }
  }
  result = ports.result < 0 ? tensors.size() - 1 : ports.result;
  Require(!output().is_by_value, "a result is passed by value");

  if (IsConvolution()) {
    CheckConvolution(*this, descriptor.At(ports.alpha), descriptor.At(ports.beta));
  } else if (name == "pointwise") {
    name = CheckPointwise(*this);
  } else if (name == "matmul") {
    CheckMatmul(*this);
  } else if (name == "reduction") {
    name = CheckReduction(*this);
  } else if (name == "reshape") {
    CheckReshape(*this);
  } else {
    CheckRandom(*this);
  }
}

bool IsOperation(const Descriptor& descriptor) { return std::ranges::count(kPorts, descriptor.type, &Ports::type) > 0; }

Graph::Graph(const Descriptor& descriptor) {
  std::set<int64_t> computed;
  for (const Descriptor& given : descriptor.At(CUDNN_ATTR_OPERATIONGRAPH_OPS).descriptors) {
    const Operation& operation = operations.emplace_back(given);
    for (const Tensor& tensor : operation.tensors) {
      Require(tensors.try_emplace(tensor.id, tensor).first->second == tensor, "different tensors have one unique id");
      Require(!tensor.is_virtual || &tensor == &operation.output() || computed.contains(tensor.id),
              "a virtual tensor is used before it is computed");
    }
    Require(computed.insert(operation.output().id).second, "two operations compute one tensor");
  }
}

}  // namespace npukit::cuda::doubles::cudnn

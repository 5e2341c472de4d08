#include "core/drivers/cuda/tests/doubles/cudnn/descriptor.h"

#include <algorithm>

namespace npukit::cuda::doubles::cudnn {
namespace {

enum Need { kOptional, kRequired };

struct Rule {
  cudnnBackendDescriptorType_t owner;
  Name name;
  cudnnBackendAttributeType_t type;
  Need need;
  int64_t most;
  cudnnBackendDescriptorType_t child;
};

constexpr int64_t kMostDimensions = 12;
constexpr int64_t kMostOperations = 250;
constexpr int64_t kMostTensors = 1000;

#define KIND(name) CUDNN_BACKEND_##name##_DESCRIPTOR
#define VALUES(owner, name, type, need, most) \
  {KIND(owner), CUDNN_ATTR_##name, CUDNN_TYPE_##type, need, most, KIND(owner)}
#define VALUE(owner, name, type, need) VALUES(owner, name, type, need, 1)
#define CHILD(owner, name, child, need) \
  {KIND(owner), CUDNN_ATTR_##name, CUDNN_TYPE_BACKEND_DESCRIPTOR, need, 1, KIND(child)}
// clang-format off
#define CONVOLUTION(owner, prefix, x, w, y) \
  CHILD(OPERATION_CONVOLUTION_##owner, OPERATION_CONVOLUTION_##prefix##_##x, TENSOR, kRequired), \
  CHILD(OPERATION_CONVOLUTION_##owner, OPERATION_CONVOLUTION_##prefix##_##w, TENSOR, kRequired), \
  CHILD(OPERATION_CONVOLUTION_##owner, OPERATION_CONVOLUTION_##prefix##_##y, TENSOR, kRequired), \
  CHILD(OPERATION_CONVOLUTION_##owner, OPERATION_CONVOLUTION_##prefix##_CONV_DESC, CONVOLUTION, kRequired), \
  VALUE(OPERATION_CONVOLUTION_##owner, OPERATION_CONVOLUTION_##prefix##_ALPHA, FLOAT, kRequired), \
  VALUE(OPERATION_CONVOLUTION_##owner, OPERATION_CONVOLUTION_##prefix##_BETA, FLOAT, kRequired)
// clang-format on

// Only what the double can execute. cuDNN has more attributes.
constexpr Rule kRules[] = {
    VALUE(TENSOR, TENSOR_UNIQUE_ID, INT64, kRequired),
    VALUE(TENSOR, TENSOR_DATA_TYPE, DATA_TYPE, kRequired),
    VALUE(TENSOR, TENSOR_BYTE_ALIGNMENT, INT64, kRequired),
    VALUES(TENSOR, TENSOR_DIMENSIONS, INT64, kRequired, kMostDimensions),
    VALUES(TENSOR, TENSOR_STRIDES, INT64, kRequired, kMostDimensions),
    VALUE(TENSOR, TENSOR_IS_VIRTUAL, BOOLEAN, kOptional),
    VALUE(TENSOR, TENSOR_IS_BY_VALUE, BOOLEAN, kOptional),

    VALUE(CONVOLUTION, CONVOLUTION_COMP_TYPE, DATA_TYPE, kRequired),
    VALUE(CONVOLUTION, CONVOLUTION_CONV_MODE, CONVOLUTION_MODE, kRequired),
    VALUE(CONVOLUTION, CONVOLUTION_SPATIAL_DIMS, INT64, kRequired),
    VALUES(CONVOLUTION, CONVOLUTION_PRE_PADDINGS, INT64, kRequired, 3),
    VALUES(CONVOLUTION, CONVOLUTION_POST_PADDINGS, INT64, kRequired, 3),
    VALUES(CONVOLUTION, CONVOLUTION_DILATIONS, INT64, kRequired, 3),
    VALUES(CONVOLUTION, CONVOLUTION_FILTER_STRIDES, INT64, kRequired, 3),
    CONVOLUTION(FORWARD, FORWARD, X, W, Y),
    CONVOLUTION(BACKWARD_DATA, BWD_DATA, DX, W, DY),
    CONVOLUTION(BACKWARD_FILTER, BWD_FILTER, X, DW, DY),

    VALUE(POINTWISE, POINTWISE_MODE, POINTWISE_MODE, kRequired),
    VALUE(POINTWISE, POINTWISE_MATH_PREC, DATA_TYPE, kRequired),
    VALUE(POINTWISE, POINTWISE_AXIS, INT64, kOptional),
    CHILD(OPERATION_POINTWISE, OPERATION_POINTWISE_PW_DESCRIPTOR, POINTWISE, kRequired),
    CHILD(OPERATION_POINTWISE, OPERATION_POINTWISE_XDESC, TENSOR, kRequired),
    CHILD(OPERATION_POINTWISE, OPERATION_POINTWISE_BDESC, TENSOR, kOptional),
    CHILD(OPERATION_POINTWISE, OPERATION_POINTWISE_TDESC, TENSOR, kOptional),
    CHILD(OPERATION_POINTWISE, OPERATION_POINTWISE_YDESC, TENSOR, kRequired),
    VALUE(OPERATION_POINTWISE, OPERATION_POINTWISE_ALPHA1, FLOAT, kOptional),
    VALUE(OPERATION_POINTWISE, OPERATION_POINTWISE_ALPHA2, FLOAT, kOptional),

    VALUE(MATMUL, MATMUL_COMP_TYPE, DATA_TYPE, kRequired),
    CHILD(OPERATION_MATMUL, OPERATION_MATMUL_DESC, MATMUL, kRequired),
    CHILD(OPERATION_MATMUL, OPERATION_MATMUL_ADESC, TENSOR, kRequired),
    CHILD(OPERATION_MATMUL, OPERATION_MATMUL_BDESC, TENSOR, kRequired),
    CHILD(OPERATION_MATMUL, OPERATION_MATMUL_CDESC, TENSOR, kRequired),

    VALUE(REDUCTION, REDUCTION_COMP_TYPE, DATA_TYPE, kRequired),
    VALUE(REDUCTION, REDUCTION_OPERATOR, REDUCTION_OPERATOR_TYPE, kRequired),
    CHILD(OPERATION_REDUCTION, OPERATION_REDUCTION_DESC, REDUCTION, kRequired),
    CHILD(OPERATION_REDUCTION, OPERATION_REDUCTION_XDESC, TENSOR, kRequired),
    CHILD(OPERATION_REDUCTION, OPERATION_REDUCTION_YDESC, TENSOR, kRequired),

    CHILD(OPERATION_RESHAPE, OPERATION_RESHAPE_XDESC, TENSOR, kRequired),
    CHILD(OPERATION_RESHAPE, OPERATION_RESHAPE_YDESC, TENSOR, kRequired),

    VALUE(RNG, RNG_DISTRIBUTION, RNG_DISTRIBUTION, kRequired),
    VALUE(RNG, RNG_BERNOULLI_DIST_PROBABILITY, DOUBLE, kRequired),
    CHILD(OPERATION_RNG, OPERATION_RNG_DESC, RNG, kRequired),
    CHILD(OPERATION_RNG, OPERATION_RNG_SEED, TENSOR, kRequired),
    CHILD(OPERATION_RNG, OPERATION_RNG_OFFSET_DESC, TENSOR, kRequired),
    CHILD(OPERATION_RNG, OPERATION_RNG_YDESC, TENSOR, kRequired),

    VALUE(OPERATIONGRAPH, OPERATIONGRAPH_HANDLE, HANDLE, kRequired),
    VALUES(OPERATIONGRAPH, OPERATIONGRAPH_OPS, BACKEND_DESCRIPTOR, kRequired, kMostOperations),
    CHILD(ENGINEHEUR, ENGINEHEUR_OPERATION_GRAPH, OPERATIONGRAPH, kRequired),
    VALUE(ENGINEHEUR, ENGINEHEUR_MODE, HEUR_MODE, kRequired),
    VALUE(EXECUTION_PLAN, EXECUTION_PLAN_HANDLE, HANDLE, kRequired),
    CHILD(EXECUTION_PLAN, EXECUTION_PLAN_ENGINE_CONFIG, ENGINECFG, kRequired),

    VALUES(VARIANT_PACK, VARIANT_PACK_UNIQUE_IDS, INT64, kRequired, kMostTensors),
    VALUES(VARIANT_PACK, VARIANT_PACK_DATA_POINTERS, VOID_PTR, kRequired, kMostTensors),
    VALUE(VARIANT_PACK, VARIANT_PACK_WORKSPACE, VOID_PTR, kOptional),
};

#undef CONVOLUTION
#undef CHILD
#undef VALUE
#undef VALUES
#undef KIND

template <class Value>
Integers Widened(const void* values, int64_t count) {
  const auto* first = static_cast<const Value*>(values);
  return Integers(first, first + count);
}

}  // namespace

Descriptor::Descriptor(cudnnBackendDescriptorType_t type) : type(type) {
  const bool is_known = type == CUDNN_BACKEND_ENGINE_DESCRIPTOR || type == CUDNN_BACKEND_ENGINECFG_DESCRIPTOR ||
                        std::ranges::count(kRules, type, &Rule::owner) > 0;
  Require(is_known, "the double lacks this type of descriptor", CUDNN_STATUS_NOT_SUPPORTED);
}

void Descriptor::Set(Name name, cudnnBackendAttributeType_t given_type, int64_t count, const void* values) {
  Require(!is_finalized, "the descriptor is finalized");
  Require(values != nullptr, "the values are null", CUDNN_STATUS_BAD_PARAM_NULL_POINTER);
  const Rule* rule = std::ranges::find(kRules, name, &Rule::name);
  Require(rule != std::end(kRules) && rule->owner == type, "the descriptor has no such attribute");
  // An operation's factors may be of either precision.
  const bool is_wider = rule->type == CUDNN_TYPE_FLOAT && given_type == CUDNN_TYPE_DOUBLE;
  Require(given_type == rule->type || is_wider, "the attribute has another type",
          CUDNN_STATUS_BAD_PARAM_ATTRIBUTE_TYPE);
  Require(count >= 1 && count <= rule->most, "the attribute has another number of values");

  Attribute attribute = {given_type, {}, 0, {}};
  switch (given_type) {
    case CUDNN_TYPE_FLOAT: attribute.real = *static_cast<const float*>(values); break;
    case CUDNN_TYPE_DOUBLE: attribute.real = *static_cast<const double*>(values); break;
    case CUDNN_TYPE_BOOLEAN: attribute.integers = Widened<bool>(values, count); break;
    case CUDNN_TYPE_INT64:
    case CUDNN_TYPE_HANDLE:
    case CUDNN_TYPE_VOID_PTR: attribute.integers = Widened<int64_t>(values, count); break;
    case CUDNN_TYPE_BACKEND_DESCRIPTOR:
      for (int64_t i = 0; i < count; ++i) {
        const Descriptor* child = static_cast<Descriptor* const*>(values)[i];
        Require(child != nullptr, "a descriptor is null", CUDNN_STATUS_BAD_PARAM_NULL_POINTER);
        Require(rule->child == type || child->type == rule->child, "the attribute takes another type of descriptor",
                CUDNN_STATUS_BAD_PARAM_DESCRIPTOR_TYPE);
        attribute.descriptors.push_back(*child);
      }
      break;
    default: attribute.integers = Widened<int32_t>(values, count);
  }
  attributes[name] = std::make_shared<const Attribute>(std::move(attribute));
}

void Descriptor::CheckComplete() const {
  for (const Rule& rule : kRules) {
    Require(rule.owner != type || rule.need == kOptional || Has(rule.name), "a required attribute is not set");
  }
  for (const auto& [name, attribute] : attributes) {
    Require(std::ranges::all_of(attribute->descriptors, &Descriptor::is_finalized),
            "an attribute's descriptor is not finalized", CUDNN_STATUS_BAD_PARAM_NOT_FINALIZED);
  }
}

}  // namespace npukit::cuda::doubles::cudnn

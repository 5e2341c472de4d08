#include "core/drivers/kit/kernel_parser.h"

#include <algorithm>
#include <string>

namespace npukit::kit {
namespace {

// The batch and the channels.
constexpr int kDimensionsBeforeSpatial = 2;

}  // namespace

AttributeReader::AttributeReader(const npukit_kernel& kernel)
    : unread_(kernel.attributes, kernel.attributes + kernel.attribute_count),
      spatial_rank_(std::max(kernel.operands[0].rank - kDimensionsBeforeSpatial, 0)) {}

void AttributeReader::Read(const kernels::AttributeSchema& attribute, double& value) {
  value = Take(attribute, 1)[0].f64;
}

void AttributeReader::Read(const kernels::AttributeSchema& attribute, int64_t& value) {
  value = Take(attribute, 1)[0].i;
}

void AttributeReader::Read(const kernels::AttributeSchema& attribute, bool& value) {
  value = Take(attribute, 1)[0].i != 0;
}

void AttributeReader::Read(const kernels::AttributeSchema& attribute, kernels::SpatialIntegers& values) {
  DeclineUnless(spatial_rank_ <= kernels::SpatialIntegers::kCapacity, "too many spatial dimensions");
  values = {};
  for (const npukit_scalar value : Take(attribute, spatial_rank_)) {
    values.push_back(value.i);
  }
}

void AttributeReader::DeclineUnread() const {
  if (!unread_.empty()) {
    throw Failure(NPUKIT_DECLINED, std::string("unknown attribute ") + unread_[0].name);
  }
}

std::vector<npukit_scalar> AttributeReader::Take(const kernels::AttributeSchema& attribute, size_t count) {
  std::vector<npukit_scalar> values(count, attribute.default_value);
  const auto found = std::ranges::find(unread_, std::string_view(attribute.name), &npukit_attribute::name);
  if (found == unread_.end()) {
    return values;
  }
  if (found->count != count) {
    throw Failure(NPUKIT_INVALID, std::string(attribute.name) + " has " + std::to_string(found->count) +
                                      " values, not " + std::to_string(count));
  }
  std::copy_n(found->values, count, values.begin());
  unread_.erase(found);
  return values;
}

int64_t AttributeReader::TakeChoice(const kernels::AttributeSchema& attribute) {
  const int64_t choice = Take(attribute, 1)[0].i;
  if (choice < 0 || choice >= attribute.choices) {
    throw Failure(NPUKIT_DECLINED, std::string("unknown ") + attribute.name + " " + std::to_string(choice));
  }
  return choice;
}

void MarkVariableLength(const kernels::AttentionV2::Attributes& attributes, Signature& signature) {
  using Kernel = kernels::AttentionV2;
  if (!attributes.variable_length) {
    return;
  }
  const auto mark = [&](size_t index, int dimension, bool is_packed) {
    Operand& operand = signature.operands[index];
    if (operand.present) {
      signature.SizesOf(index, 4);
      operand.variable_dimension = dimension;
      operand.is_packed = is_packed;
    }
  };
  mark(Kernel::kKey, 2, attributes.packed_keys);
  mark(Kernel::kValue, 2, attributes.packed_keys);
  mark(Kernel::kMask, 3, attributes.packed_mask);
  signature.length_scalar = Kernel::kKeyLength;
}

}  // namespace npukit::kit

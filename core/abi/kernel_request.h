// The caller's side of a named kernel: turns typed attributes and scalars into the structs of driver.h.
#pragma once

#include <bit>

#include "core/abi/named_kernels.h"

namespace npukit::kernels {

inline constexpr size_t kMostOperands = 16;

// For npukit_kernel's `alignments`.
inline uint32_t AlignmentOf(const npukit_buffer& buffer) {
  return uint32_t{1} << std::countr_zero(buffer.offset | NPUKIT_VECTOR_BYTES);
}

// It is on the path of every launch, so it allocates nothing.
class Request {
 public:
  // The first argument only gives the type, as in `Request(Sort{}, {.descending = true})`.
  template <class Kernel>
  Request(Kernel, const typename Kernel::Attributes& attributes, const typename Kernel::Scalars& scalars = NoScalars{})
      : schema(Kernel::kSchema), scalar_count_(Kernel::ScalarCount(attributes)) {
    static_assert(Kernel::kSchema.operands.size() <= kMostOperands);
    static_assert(sizeof scalars <= sizeof scalars_);
    Kernel::Attributes::ForEach(attributes,
                                [this](const AttributeSchema& attribute, const auto& value) { Add(attribute, value); });
    size_t place = 0;
    for (const int64_t scalar : scalars.InOrder()) {
      scalars_[place++].i = scalar;
    }
  }

  // The attributes point into it.
  Request(const Request&) = delete;
  Request& operator=(const Request&) = delete;

  // For `prepare_kernel`. It borrows from this request and from `operands`, which are in the schema's order.
  npukit_kernel With(std::span<const npukit_operand> operands, const uint32_t* alignments = nullptr,
                     uint32_t math_mode = 0) const {
    return {.struct_size = sizeof(npukit_kernel),
            .version = schema.version,
            .name = schema.name,
            .operand_count = uint32_t(operands.size()),
            .attribute_count = uint32_t(attribute_count_),
            .operands = operands.data(),
            .attributes = attributes_,
            .alignments = alignments,
            .math_mode = math_mode,
            .reserved = 0};
  }

  std::span<const npukit_attribute> attributes() const { return {attributes_, attribute_count_}; }
  std::span<const npukit_scalar> scalars() const { return {scalars_, scalar_count_}; }

  const Schema& schema;

 private:
  static constexpr size_t kMostAttributes = 16;
  static constexpr size_t kMostValues = 64;  // Of all attributes together.
  static constexpr size_t kMostScalars = 8;

  void Add(const AttributeSchema& attribute, double value) {
    if (attribute.always_sent || value != attribute.default_value.f64) {
      Append(attribute, 1)->f64 = value;
    }
  }

  template <class Integer>
    requires std::is_integral_v<Integer> || std::is_enum_v<Integer>
  void Add(const AttributeSchema& attribute, Integer value) {
    if (attribute.always_sent || int64_t(value) != attribute.default_value.i) {
      Append(attribute, 1)->i = int64_t(value);
    }
  }

  void Add(const AttributeSchema& attribute, const SpatialIntegers& values) {
    const auto is_default = [&](int64_t value) { return value == attribute.default_value.i; };
    if (values.size() == 0 || (!attribute.always_sent && std::ranges::all_of(values, is_default))) {
      return;
    }
    npukit_scalar* room = Append(attribute, values.size());
    for (size_t dimension = 0; dimension < values.size(); ++dimension) {
      room[dimension].i = values[dimension];
    }
  }

  // Gives the room for its values.
  npukit_scalar* Append(const AttributeSchema& attribute, size_t count) {
    if (attribute_count_ == kMostAttributes || value_count_ + count > kMostValues) {
      throw std::length_error("too many attributes for a named kernel");
    }
    npukit_scalar* room = values_ + value_count_;
    value_count_ += count;
    attributes_[attribute_count_++] = {attribute.name, count, room};
    return room;
  }

  size_t attribute_count_ = 0;
  size_t value_count_ = 0;
  const size_t scalar_count_;
  npukit_attribute attributes_[kMostAttributes];
  npukit_scalar values_[kMostValues];
  npukit_scalar scalars_[kMostScalars];
};

}  // namespace npukit::kernels

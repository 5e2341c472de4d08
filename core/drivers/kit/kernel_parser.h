// The driver's side of a named kernel: turns what `prepare_kernel` is given into typed attributes and operands.
#pragma once

#include <type_traits>
#include <vector>

#include "core/abi/named_kernels.h"
#include "core/drivers/kit/signature.h"
#include "core/drivers/kit/status.h"

namespace npukit::kit {

// Takes each attribute of a schema from a request, or else gives its default.
class AttributeReader {
 public:
  explicit AttributeReader(const npukit_kernel& kernel);

  void Read(const kernels::AttributeSchema& attribute, double& value);
  void Read(const kernels::AttributeSchema& attribute, int64_t& value);
  void Read(const kernels::AttributeSchema& attribute, bool& value);
  void Read(const kernels::AttributeSchema& attribute, kernels::SpatialIntegers& values);
  template <class Enum>
    requires std::is_enum_v<Enum>
  void Read(const kernels::AttributeSchema& attribute, Enum& value) {
    value = Enum(TakeChoice(attribute));
  }

  void DeclineUnread() const;

 private:
  std::vector<npukit_scalar> Take(const kernels::AttributeSchema& attribute, size_t count);
  int64_t TakeChoice(const kernels::AttributeSchema& attribute);

  std::vector<npukit_attribute> unread_;
  size_t spatial_rank_;
};

// Says in the operands what the attributes say of the keys' length.
void MarkVariableLength(const kernels::AttentionV2::Attributes& attributes, Signature& signature);

// A request for `Kernel`, which is a struct of named_kernels.h:
//
//   const kit::Parsed<kernels::Matmul> matmul(*kernel);
//   Gemm(matmul.attributes.alpha, matmul.operands[kernels::Matmul::kA].strides);
//
// Besides what Signature refuses, it declines an attribute that this version lacks and an unknown member of an
// enumeration, and fails on an attribute with the wrong number of values. How the operands' sizes and dtypes must
// agree is the driver's to check. To serve several kernels, first ask each `Kernel::kSchema.Matches(*kernel)`.
template <class Kernel>
struct Parsed : Signature {
  explicit Parsed(const npukit_kernel& kernel) : Signature(Kernel::kSchema, kernel) {
    AttributeReader reader(kernel);
    const auto read = [&](const kernels::AttributeSchema& attribute, auto& value) { reader.Read(attribute, value); };
    Kernel::Attributes::ForEach(attributes, read);
    reader.DeclineUnread();
    scalar_count = Kernel::ScalarCount(attributes);
    if constexpr (std::is_same_v<Kernel, kernels::AttentionV2>) {
      MarkVariableLength(attributes, *this);
    }
  }

  typename Kernel::Attributes attributes;
};

}  // namespace npukit::kit

#include "core/drivers/kit/signature.h"

#include <algorithm>
#include <string>
#include <utility>

#include "core/drivers/kit/status.h"

namespace npukit::kit {
namespace {

using std::to_string;

std::string Describe(const Sizes& sizes) {
  std::string text;
  for (const int64_t size : sizes) {
    text += text.empty() ? "" : ", ";
    text += to_string(size);
  }
  return "[" + text + "]";
}

std::string NameOf(size_t operand) { return "operand " + to_string(operand); }

Operand Copy(const npukit_operand& given, size_t index, bool optional) {
  if (given.rank < 0) {
    if (optional) {
      return {};
    }
    throw Failure(NPUKIT_INVALID, NameOf(index) + " is absent, but not optional");
  }
  DeclineUnless(given.dtype >= 0 && given.dtype < NPUKIT_DTYPE_COUNT, "unknown dtype");
  Operand operand = {.present = true,
                     .dtype = vm::DType(given.dtype),
                     .sizes = Sizes(given.sizes, given.sizes + given.rank),
                     .strides = Sizes(given.strides, given.strides + given.rank),
                     .alignment = uint32_t(vm::SizeOf(vm::DType(given.dtype)))};
  if (std::ranges::any_of(operand.sizes, [](int64_t size) { return size < 1; })) {
    throw Failure(NPUKIT_INVALID, NameOf(index) + " is empty: its sizes are " + Describe(operand.sizes));
  }
  if (std::ranges::any_of(operand.strides, [](int64_t stride) { return stride < 0; })) {
    throw Failure(NPUKIT_INVALID, NameOf(index) + " has a negative stride among " + Describe(operand.strides));
  }
  return operand;
}

// `name` is a function, so that a launch which is right builds no string.
template <class Name>
void CheckBuffer(const npukit_buffer& buffer, uint64_t needed, bool is_written, const Name& name) {
  if (buffer.extent < needed) {
    throw Failure(NPUKIT_INVALID, name() + " has " + to_string(buffer.extent) + " bytes, not " + to_string(needed));
  }
  if (needed > 0 && is_written && !(buffer.access & NPUKIT_WRITE)) {
    throw Failure(NPUKIT_INVALID, name() + " is not writable");
  }
}

int64_t SizeAt(const Operand& operand, size_t dimension, int64_t length) {
  return std::cmp_equal(dimension, operand.variable_dimension) ? length : operand.sizes[dimension];
}

int64_t StrideAt(const Operand& operand, size_t dimension, int64_t length) {
  const int64_t stride = operand.strides[dimension];
  if (!operand.is_packed || stride <= operand.strides[operand.variable_dimension]) {
    return stride;
  }
  return stride / operand.sizes[operand.variable_dimension] * length;
}

uint64_t ExtentAt(const Operand& operand, int64_t length) {
  if (!operand.present) {
    return 0;
  }
  uint64_t last = 0;
  for (size_t d = 0; d < operand.sizes.size(); ++d) {
    last += (SizeAt(operand, d, length) - 1) * StrideAt(operand, d, length);
  }
  return (last + 1) * vm::SizeOf(operand.dtype);
}

}  // namespace

uint64_t Operand::Extent() const { return ExtentAt(*this, variable_dimension < 0 ? 0 : sizes[variable_dimension]); }

Operand Operand::AtLength(int64_t length) const {
  Operand launched = *this;
  for (size_t d = 0; d < sizes.size(); ++d) {
    launched.sizes[d] = SizeAt(*this, d, length);
    launched.strides[d] = StrideAt(*this, d, length);
  }
  launched.variable_dimension = -1;
  launched.is_packed = false;
  return launched;
}

Signature::Signature(const kernels::Schema& schema, const npukit_kernel& kernel) : output_count(schema.output_count) {
  DeclineUnless(schema.Matches(kernel), "unknown kernel or version");
  if (kernel.operand_count != schema.operands.size()) {
    throw Failure(NPUKIT_INVALID, std::string(schema.name) + " takes " + to_string(schema.operands.size()) +
                                      " operands, not " + to_string(kernel.operand_count));
  }
  operands.reserve(kernel.operand_count);
  for (size_t i = 0; i < kernel.operand_count; ++i) {
    operands.push_back(Copy(kernel.operands[i], i, schema.operands[i].optional));
  }
  if (NPUKIT_HAS(npukit_kernel, &kernel, alignments) && kernel.alignments) {
    for (size_t i = 0; i < operands.size(); ++i) {
      operands[i].alignment = std::max(operands[i].alignment, kernel.alignments[i]);
    }
  }
  allows_tf32 = NPUKIT_HAS(npukit_kernel, &kernel, math_mode) && (kernel.math_mode & NPUKIT_ALLOW_TF32) != 0;
}

void Signature::ExpectSizes(size_t operand, const Sizes& sizes) const {
  const Operand& given = operands[operand];
  if (given.present && given.sizes != sizes) {
    throw Failure(NPUKIT_INVALID, NameOf(operand) + " is " + Describe(given.sizes) + ", not " + Describe(sizes));
  }
}

const Sizes& Signature::SizesOf(size_t operand, size_t rank) const {
  const Sizes& sizes = operands[operand].sizes;
  if (sizes.size() != rank) {
    throw Failure(NPUKIT_INVALID,
                  NameOf(operand) + " is " + Describe(sizes) + ", but needs " + to_string(rank) + " dimensions");
  }
  return sizes;
}

void Signature::CheckLaunch(const npukit_kernel_launch& launch, uint64_t workspace_size) const {
  if (launch.scalar_count != scalar_count) {
    throw Failure(NPUKIT_INVALID,
                  "it takes " + to_string(scalar_count) + " scalars, not " + to_string(launch.scalar_count));
  }
  const int64_t length = length_scalar < 0 ? 0 : launch.scalars[length_scalar].i;
  for (size_t i = 0; i < operands.size(); ++i) {
    const Operand& operand = operands[i];
    if (operand.variable_dimension >= 0 && (length < 1 || length > operand.sizes[operand.variable_dimension])) {
      throw Failure(NPUKIT_INVALID,
                    NameOf(i) + " is " + Describe(operand.sizes) + ", and cannot have the length " + to_string(length));
    }
    CheckBuffer(launch.buffers[i], ExtentAt(operand, length), i < output_count, [i] { return NameOf(i); });
    if (operand.present && (launch.buffers[i].offset & (operand.alignment - 1)) != 0) {
      throw Failure(NPUKIT_INVALID, NameOf(i) + " is at offset " + to_string(launch.buffers[i].offset) +
                                        ", which is no multiple of " + to_string(operand.alignment));
    }
  }
  CheckBuffer(launch.workspace, workspace_size, true, [] { return std::string("the workspace"); });
}

}  // namespace npukit::kit

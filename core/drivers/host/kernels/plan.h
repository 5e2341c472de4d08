// What the named kernels have in common.
#pragma once

#include <memory>
#include <stdexcept>
#include <string_view>
#include <vector>

#include "core/drivers/host/memory.h"
#include "core/drivers/host/pool.h"
#include "core/drivers/host/simd/simd.h"

namespace npukit::host {

// Becomes the status of the driver call that it is thrown from.
struct Failure : std::runtime_error {
  Failure(npukit_code code, const std::string& message) : runtime_error(message), code(code) {}
  npukit_code code;
};

inline void DeclineUnless(bool condition, const char* reason) {
  if (!condition) throw Failure(NPUKIT_DECLINED, reason);
}

using Sizes = std::vector<int64_t>;

struct Operand {
  bool present = false;
  DType dtype = NPUKIT_FLOAT32;
  Sizes sizes, strides;

  // The last two dimensions, at the given indices of those before them.
  Matrix Slice(const npukit_buffer& buffer, std::initializer_list<int64_t> indices) const;
  // The bytes from its first element to the end of its last.
  uint64_t Extent() const;
};

// The attributes of a request. One that its plan never asks for makes the driver decline.
class Attributes {
 public:
  explicit Attributes(const npukit_kernel& kernel)
      : unread_(kernel.attributes, kernel.attributes + kernel.attribute_count) {}

  int64_t Integer(std::string_view name, int64_t otherwise) { return Take(name, 1, {.i = otherwise})[0].i; }
  double Real(std::string_view name, double otherwise) { return Take(name, 1, {.f64 = otherwise})[0].f64; }
  Sizes Integers(std::string_view name, size_t count, int64_t otherwise);
  void DeclineUnread() const;

 private:
  std::vector<vm::Scalar> Take(std::string_view name, size_t count, vm::Scalar otherwise);

  std::vector<npukit_attribute> unread_;
};

class Plan {
 public:
  virtual ~Plan() = default;
  virtual void Run(Pool& pool, const npukit_kernel_launch& launch) const = 0;

  std::vector<Operand> operands;
  int outputs = 1;
  uint32_t scalars = 0;
  uint64_t workspace_size = 0;
  double cost = 0;  // As for programs.

 protected:
  // Copies the operands. Those past `required` may be absent.
  Plan(const npukit_kernel& kernel, size_t required, size_t optional);
  // Fails unless the operand has these sizes, or is absent.
  void Expect(size_t operand, const Sizes& sizes) const;
  // The sizes of an operand that must have this rank.
  const Sizes& SizesOf(size_t operand, size_t rank) const;
};

using PlanMaker = std::unique_ptr<Plan>(const npukit_kernel& kernel, Attributes& attributes, Pool& pool);
PlanMaker PlanMatmul, PlanConvolution, PlanConvolutionWithEpilogue, PlanConvolutionBackwardInput,
    PlanConvolutionBackwardWeight, PlanAttention, PlanAttentionBackward, PlanLayerNorm, PlanSort;

std::unique_ptr<Plan> MakePlan(const npukit_kernel& kernel, Pool& pool);

}  // namespace npukit::host

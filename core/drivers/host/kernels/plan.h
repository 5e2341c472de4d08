// What the named kernels have in common.
#pragma once

#include <memory>

#include "core/drivers/host/memory.h"
#include "core/drivers/host/pool.h"
#include "core/drivers/host/simd/simd.h"
#include "core/drivers/kit/kernel_parser.h"

namespace npukit::host {

using kit::DeclineUnless;
using kit::Operand;
using kit::Sizes;

// The operand's last two dimensions, at the given indices of those before them. If only one is left, it is a row.
Matrix MatrixOf(const Operand& operand, const npukit_buffer& buffer, std::initializer_list<int64_t> indices);

class Plan : public kit::Signature {
 public:
  virtual ~Plan() = default;
  virtual void Run(Pool& pool, const npukit_kernel_launch& launch) const = 0;

  uint64_t workspace_size = 0;
  double cost = 0;  // As for programs.

 protected:
  explicit Plan(const Signature& signature) : Signature(signature) {}
};

// One for each row of the table of named kernels, defined in that kernel's file. The driver does not link without it.
#define NPUKIT_DECLARE(Kernel) std::unique_ptr<Plan> MakePlan(const kit::Parsed<kernels::Kernel>& request, Pool& pool);
NPUKIT_NAMED_KERNELS(NPUKIT_DECLARE)
#undef NPUKIT_DECLARE

// Parses the request, and calls the one of those that it names.
std::unique_ptr<Plan> PlanKernel(const npukit_kernel& kernel, Pool& pool);

}  // namespace npukit::host

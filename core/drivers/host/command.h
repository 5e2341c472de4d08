// Work for a stream that is checked once, and may be kept to run later or again.
#pragma once

#include <memory>
#include <vector>

#include "core/drivers/host/kernels/plan.h"
#include "core/drivers/host/layout.h"
#include "core/drivers/kit/bound_layout.h"

namespace npukit::host {

// The first byte of a range. Fails if the range leaves its allocation.
std::byte* CheckRange(const npukit_allocation* allocation, uint64_t offset, uint64_t size);

void CopyBytes(Pool& pool, std::byte* target, const std::byte* source, uint64_t size);

// A program with all that depends only on its layout.
class Binding {
 public:
  Binding(std::shared_ptr<const ScheduledProgram> program, const npukit_launch& layout);

  void CheckLaunch(const npukit_kernel_launch& launch) const;
  npukit_fault Run(Pool& pool, const npukit_kernel_launch& launch) const;

  size_t buffer_count() const { return bound_.buffer_count(); }
  double cost() const { return cost_; }

 private:
  const std::shared_ptr<const ScheduledProgram> program_;
  const kit::BoundLayout bound_;
  const double cost_;
  const Layout layout_;
};

// It borrows its arguments.
struct Command {
  // Fails if it breaks a rule of driver.h.
  void Check() const;
  npukit_fault Run(Pool& pool) const;
  size_t BufferCount() const;
  double Cost() const;

  npukit_command_kind kind;
  const Binding* binding;
  const Plan* plan;
  npukit_kernel_launch launch;
};

// A copy of a command that owns its arguments.
class KeptCommand {
 public:
  // `owner` holds its binding or its plan.
  KeptCommand(const Command& command, std::shared_ptr<const void> owner);
  KeptCommand(const KeptCommand&) = delete;

  const Command& command() const { return command_; }

 private:
  const std::shared_ptr<const void> owner_;
  const std::vector<npukit_buffer> buffers_;
  const std::vector<npukit_scalar> scalars_;
  Command command_;
};

}  // namespace npukit::host

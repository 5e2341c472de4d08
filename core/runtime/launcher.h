#pragma once

#include <span>

#include "core/runtime/bounded_cache.h"
#include "core/runtime/counters.h"
#include "core/runtime/stream.h"

namespace npukit::runtime {

// What the driver made of a program or a named kernel.
template <class Handle>
struct Prepared {
  std::shared_ptr<Handle> handle;
  std::string refusal;  // Empty unless it was declined.
  npukit_traits traits = {sizeof(npukit_traits), 0, 0};
};

struct Executable : Prepared<npukit_executable> {
  std::vector<npukit_instruction> code;
  npukit_program program;
  bool may_split = false;  // Whether the device has programs, and these dtypes.
};

struct Plan : Prepared<npukit_plan> {
  Name* name;
  double cost;
};

// Launches on one device. A program is known by its instructions and a plan by its request, so callers keep no keys.
class NPUKIT_API Launcher {
 public:
  static constexpr size_t kMostPrograms = 4096, kMostPlans = 1024;

  explicit Launcher(Device& device) : device_(device) {}

  std::shared_ptr<const Executable> Load(const Name& op, const npukit_program& program);
  // Counts the launch under `op`, and sets its id. A program that the driver declines is split. Throws Declined if that
  // cannot be done either. Returns whether the result is deterministic.
  bool Launch(Stream& stream, Name& op, const npukit_program& program, const npukit_launch& launch);
  bool Launch(Stream& stream, Name& op, const std::shared_ptr<const Executable>& executable, npukit_launch launch);
  // Gives the reason if the driver declines.
  std::string TryLaunch(Stream& stream, Name& op, const Executable& executable, const npukit_launch& launch);

  // Null if the device lacks the kernel.
  std::shared_ptr<const Plan> Prepare(const npukit_kernel& kernel);
  // Counts the launch under the kernel's name, and supplies the workspace.
  void Launch(Stream& stream, Name& op, const std::shared_ptr<const Plan>& plan, std::span<const npukit_buffer> buffers,
              std::span<const npukit_scalar> scalars);

  size_t cached_programs() { return programs_.size(); }
  size_t cached_plans() { return plans_.size(); }

 private:
  std::string MissingDType(uint32_t dtypes) const;

  Device& device_;
  BoundedCache<Executable> programs_{kMostPrograms};
  BoundedCache<Plan> plans_{kMostPlans};
};

}  // namespace npukit::runtime

// What a driver uses of the generator: it gives a program and a compiler, and gets the kernels to launch.
#pragma once

#include <deque>
#include <functional>
#include <map>
#include <mutex>

#include "core/drivers/codegen/dispatch.h"
#include "core/drivers/codegen/source.h"
#include "core/drivers/kit/bound_layout.h"
#include "core/vm/splitting.h"

namespace npukit::codegen {

// No binding asks for more.
inline constexpr uint64_t kLargestWorkspace = uint64_t{4} << 20;

// The launch plan for one layout. It must not outlive its Program.
struct Binding {
  // Fails on a launch that does not agree with the layout.
  void CheckLaunch(const npukit_kernel_launch& launch) const { layout.CheckLaunch(launch, workspace_size); }

  kit::BoundLayout layout;
  std::vector<Dispatch> dispatches{};  // To be queued in this order.
  uint64_t workspace_size = 0;
};

// Any thread may use it. It fails and declines by throwing a kit::Failure.
class Program {
 public:
  using Compiler = std::function<std::shared_ptr<Kernel>(const Source&)>;

  // It compiles nothing yet, since it cannot know which classes of layouts will come.
  Program(const npukit_program& program, const Target& target, Compiler compiler);

  // Compiles the kernels that no earlier layout has needed. Allocations are aligned to kPackBytes.
  Binding Bind(const npukit_launch& layout);

  const vm::ProgramFacts& facts() const { return whole_->facts; }
  uint32_t scalar_count() const { return given_.scalar_count; }

 private:
  std::vector<Geometry> ArrangeOver(const Routine& routine, const Space& space,
                                    const std::vector<BufferOrigin>& buffers, const npukit_launch& layout) const;
  void AddDispatches(const Routine& routine, std::vector<Geometry> geometries, const std::vector<BufferOrigin>& buffers,
                     const std::vector<int>& scalars, Binding& binding);
  std::shared_ptr<Kernel> KernelFor(const Routine& routine, const Variant& variant);

  bool MaySplit(const Space& space);
  // Adds nothing if the workspace would be too large.
  void AddStages(const Space& space, int64_t part_size, std::vector<BufferOrigin> buffers, const npukit_launch& layout,
                 Binding& binding);

  const Target target_;
  const Compiler compiler_;
  const std::string name_;
  const std::vector<vm::Instruction> instructions_;
  const npukit_program given_;
  std::unique_ptr<const Routine> whole_;

  std::once_flag split_once_;
  std::optional<vm::RowSplit> split_;
  std::deque<Routine> stages_;

  std::mutex mutex_;
  std::map<std::pair<const Routine*, Variant>, std::shared_ptr<Kernel>> kernels_;
};

// The launch of a binding that stands for one of `launch_program`.
npukit_kernel_launch AsBound(const npukit_launch& launch, const Program& program, const npukit_buffer& workspace);

}  // namespace npukit::codegen

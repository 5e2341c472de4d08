#pragma once

#include <optional>
#include <span>

#include "core/conformance/session.h"

namespace npukit::conformance {

// It keeps its program loaded.
struct BoundProgram {
  std::shared_ptr<npukit_binding> handle;
  uint64_t workspace_size = 0;
};

// Null if it was declined.
std::shared_ptr<npukit_executable> LoadProgram(Session& session, const npukit_program& program);

// The driver sees only as much of `launch` as it may read. Null if it was declined.
std::optional<BoundProgram> Bind(Session& session, const std::shared_ptr<npukit_executable>& executable,
                                 const npukit_program& program, const npukit_launch& launch);

npukit_kernel_launch LaunchOf(uint64_t id, std::span<const npukit_buffer> buffers,
                              std::span<const npukit_scalar> scalars, const npukit_buffer& workspace);

}  // namespace npukit::conformance

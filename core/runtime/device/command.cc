#include "core/runtime/device/command.h"

namespace npukit::runtime {

const Name& Command::KernelName() const {
  if (const auto* launch = As<KernelLaunch>()) {
    return *launch->plan->kernel;
  }
  return *op.name;
}

npukit_launch Command::AbiLaunch() const {
  const auto& launch = std::get<ProgramLaunch>(action);
  return {.struct_size = sizeof(npukit_launch),
          .parallel_rank = launch.parallel_rank,
          .rank = uint16_t(launch.sizes.size()),
          .id = op.name->id,
          .sizes = launch.sizes.data(),
          .maps = launch.maps.data(),
          .buffers = buffers.data(),
          .scalars = scalars.data()};
}

npukit_kernel_launch Command::AbiArguments() const {
  return {.struct_size = sizeof(npukit_kernel_launch),
          .scalar_count = uint32_t(scalars.size()),
          .id = op.name->id,
          .buffers = buffers.data(),
          .scalars = scalars.data(),
          .workspace = Workspace()};
}

npukit_buffer Command::Workspace() const {
  if (const auto* launch = As<ProgramLaunch>()) {
    return launch->workspace;
  }
  if (const auto* launch = As<KernelLaunch>()) {
    return launch->workspace;
  }
  return {};
}

}  // namespace npukit::runtime

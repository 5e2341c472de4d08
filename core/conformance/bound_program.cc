#include "core/conformance/bound_program.h"

#include <algorithm>

namespace npukit::conformance {

// Arguments are only borrowed, so the copies that the driver is given are wiped after the call.
std::shared_ptr<npukit_executable> LoadProgram(Session& session, const npukit_program& program) {
  std::vector<npukit_instruction> code(program.instructions, program.instructions + program.instruction_count);
  std::string name = session.program_name;
  npukit_program borrowed = program;
  borrowed.instructions = code.data();
  borrowed.name = name.c_str();
  npukit_executable* loaded = nullptr;
  npukit_traits traits = {sizeof traits, 0, 0};
  if (!session.Accepted(session.driver.load_program(0, &borrowed, &loaded, &traits), "load_program")) {
    return nullptr;
  }
  std::ranges::fill(code, npukit_instruction{});
  std::ranges::fill(name, '"');
  return {loaded, session.driver.unload_program};
}

std::optional<BoundProgram> Bind(Session& session, const std::shared_ptr<npukit_executable>& executable,
                                 const npukit_program& program, const npukit_launch& launch) {
  std::vector<int64_t> sizes(launch.sizes, launch.sizes + launch.rank);
  std::vector<int64_t> maps(launch.maps, launch.maps + program.map_count * (size_t{launch.rank} + 1));
  std::vector<npukit_buffer> buffers(launch.buffers, launch.buffers + program.buffer_count);
  for (npukit_buffer& buffer : buffers) {
    buffer.allocation = nullptr;
    buffer.offset %= NPUKIT_VECTOR_BYTES;
  }
  npukit_launch layout = launch;
  layout.id = 0;
  layout.sizes = sizes.data();
  layout.maps = maps.data();
  layout.buffers = buffers.data();
  layout.scalars = nullptr;
  npukit_binding* binding = nullptr;
  npukit_traits traits = {sizeof traits, 0, 0};
  if (!session.Accepted(session.bindings->bind_program(executable.get(), &layout, &binding, &traits), "bind_program")) {
    return std::nullopt;
  }
  std::ranges::fill(sizes, 0);
  std::ranges::fill(maps, 0);
  std::ranges::fill(buffers, npukit_buffer{});
  const auto unbind = [executable, call = session.bindings->unbind_program](npukit_binding* old) { call(old); };
  return BoundProgram{{binding, unbind}, traits.workspace_size};
}

npukit_kernel_launch LaunchOf(uint64_t id, std::span<const npukit_buffer> buffers,
                              std::span<const npukit_scalar> scalars, const npukit_buffer& workspace) {
  return {.struct_size = sizeof(npukit_kernel_launch),
          .scalar_count = uint32_t(scalars.size()),
          .id = id,
          .buffers = buffers.data(),
          .scalars = scalars.data(),
          .workspace = workspace};
}

}  // namespace npukit::conformance

#include "core/runtime/debug/touched_ranges.h"

#include <algorithm>

#include "core/vm/program.h"

namespace npukit::runtime {
namespace {

// A compiled program's buffers reach to the ends of their storages, so its maps say more.
TouchedRange RangeOf(const vm::Instruction& access, const npukit_launch& launch) {
  const npukit_buffer& buffer = launch.buffers[access.slot];
  const bool is_written = vm::IsWrite(access.opcode);
  const bool has_computed_offset = vm::HasArg(access, 1);
  if (has_computed_offset) {
    return {buffer.allocation, buffer.offset, buffer.offset + buffer.extent, is_written};
  }
  const int64_t* map = vm::MapOf(launch, access.map);
  int64_t first = map[0];
  int64_t last = map[0];
  for (int d = 0; d < launch.rank; ++d) {
    const int64_t reach = map[1 + d] * std::max<int64_t>(launch.sizes[d] - 1, 0);
    first += std::min<int64_t>(reach, 0);
    last += std::max<int64_t>(reach, 0);
  }
  const auto offset_of = [&](int64_t element) {
    return buffer.offset + std::clamp<int64_t>(element * vm::SizeOf(access.dtype), 0, int64_t(buffer.extent));
  };
  return {buffer.allocation, offset_of(first), offset_of(last + 1), is_written};
}

}  // namespace

TouchedRange HostRange(const void* address, uint64_t size, bool is_written) {
  const auto begin = reinterpret_cast<uintptr_t>(address);
  return {nullptr, begin, begin + size, is_written};
}

std::vector<TouchedRange> RangesOf(const Command& command) {
  std::vector<TouchedRange> ranges;
  // The host's side of a copy counts only if the host goes on meanwhile.
  const auto* upload = command.As<Upload>();
  if (upload && upload->is_pinned) {
    ranges.push_back(HostRange(upload->source, command.buffers[0].extent, false));
  }
  const auto* download = command.As<Download>();
  if (download && !download->is_awaited) {
    ranges.push_back(HostRange(download->target, command.buffers[0].extent, true));
  }

  if (const auto* action = command.As<ProgramLaunch>()) {
    const npukit_launch launch = command.AbiLaunch();
    for (const vm::Instruction& instruction : action->program->instructions) {
      if (vm::IsAccess(instruction.opcode)) {
        ranges.push_back(RangeOf(instruction, launch));
      }
    }
  } else {
    for (const npukit_buffer& buffer : command.buffers) {
      const bool is_written = buffer.access & NPUKIT_WRITE;
      ranges.push_back({buffer.allocation, buffer.offset, buffer.offset + buffer.extent, is_written});
    }
  }
  std::erase_if(ranges, [](const TouchedRange& range) { return range.begin >= range.end; });
  return ranges;
}

}  // namespace npukit::runtime

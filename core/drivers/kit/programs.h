// What a driver does with any program before it compiles or launches it.
#pragma once

#include "core/drivers/kit/status.h"
#include "core/vm/facts.h"
#include "core/vm/merging.h"

namespace npukit::kit {

using vm::MergedSpace;
using vm::ProgramFacts;

// For `load_program`. Declines an instruction that is newer than this kit, and fails on a program that is not sound.
inline void CheckProgram(const npukit_program& program) {
  for (const vm::Instruction& instruction : vm::Instructions(program)) {
    DeclineUnless(instruction.opcode < NPUKIT_OPCODE_COUNT, "unknown instruction");
  }
  if (const std::string error = vm::Verify(program); !error.empty()) {
    throw Failure(NPUKIT_INVALID, error);
  }
}

// Empty if it has none. It is any text: escape it before it goes into source code.
inline std::string_view NameOf(const npukit_program& program) {
  return NPUKIT_HAS(npukit_program, &program, name) && program.name ? program.name : "";
}

// The struct at this header's size, though an older runtime's is shorter, over a copy of the instructions that the
// driver keeps. It has no name.
inline npukit_program WithInstructions(const npukit_program& program, const vm::Instruction* instructions) {
  return {.struct_size = sizeof(npukit_program),
          .instruction_count = program.instruction_count,
          .instructions = instructions,
          .buffer_count = program.buffer_count,
          .map_count = program.map_count,
          .scalar_count = program.scalar_count,
          .reserved = 0,
          .name = nullptr};
}

// For `launch_program`. Fails on a launch that breaks a rule of driver.h, such as with a map that leaves its buffer.
inline void CheckLaunch(const npukit_program& program, const npukit_launch& launch) {
  if (const std::string error = vm::Verify(program, launch); !error.empty()) {
    throw Failure(NPUKIT_INVALID, error);
  }
}

}  // namespace npukit::kit

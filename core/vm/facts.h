// What a program does as a whole, for those who load, launch or compile it.
#pragma once

#include <array>

#include "core/vm/program.h"

namespace npukit::vm {

// It allocates nothing. The program must be sound: see Verify.
struct ProgramFacts {
  // Of no instruction. Add those that matter, such as the live ones.
  ProgramFacts() = default;
  explicit ProgramFacts(const npukit_program& program);

  void Add(const Instruction& instruction);

  // By slot. One that no instruction uses has no access, and counts as BOOL.
  std::array<uint32_t, NPUKIT_MAX_BUFFERS> buffer_accesses{};  // NPUKIT_READ, NPUKIT_WRITE or both.
  std::array<DType, NPUKIT_MAX_BUFFERS> buffer_dtypes{};
  std::array<DType, NPUKIT_MAX_SCALARS> scalar_types{};

  // Sets, as in npukit_device_info.
  uint32_t dtypes = 0;  // Of all instructions.
  // Those that a device must have to run it. Every device computes indices and conditions, whatever it can load.
  uint32_t required_dtypes = 0;
  uint32_t atomic_dtypes = 0;

  int last_phase = 0;          // The number of reductions in its longest chain.
  bool uses_elements = false;  // Otherwise it is pointwise, and the reduced dimensions of a launch do not matter.
  bool has_scans = false;
  bool has_atomics = false;
  bool has_gathers = false;   // A LOAD with an OFFSET.
  bool has_scatters = false;  // A STORE or an ATOMIC with an OFFSET.
  bool may_fault = false;     // It checks, asserts, divides integers, or has an access that may leave its buffer.
  // It has an ATOMIC or a scatter, so several points may write to one place.
  bool writes_may_collide = false;
  // Its result depends on the order of those writes: a scattered STORE, or an atomic sum or product of floats.
  bool write_order_matters = false;

 private:
  void AddAccess(const Instruction& access);
};

}  // namespace npukit::vm

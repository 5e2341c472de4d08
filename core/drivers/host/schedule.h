// A program, compiled into the steps that run on each tile.
#pragma once

#include <vector>

#include "core/drivers/host/simd/simd.h"
#include "core/drivers/kit/programs.h"

namespace npukit::host {

enum class Action : uint8_t {
  kLoop,
  kLink,    // A loop that can be part of a chain.
  kDivide,  // A loop whose integer divisor is checked first.
  kConstant,
  kScalar,
  kIndex,
  kLoad,
  kWrite,
  kCheckIndex,
  kAssert,
  kExpand,  // Broadcasts a row's value to its elements.
  kFold,    // Adds a tile to a total.
  kScan,
  kTotal,  // Turns a finished total into a row's value.
};

inline constexpr int kLongestChain = 24;

struct TileStep {
  Action action;
  vm::Instruction instruction;  // Its arguments are registers.
  uint16_t out = NPUKIT_NO_VALUE;
  uint16_t total = 0;
  bool feeds_store = false;   // The next step only stores the result, which may go straight to memory.
  bool feeds_sum = false;     // A link whose result the next step sums.
  bool must_copy = false;     // A load that a store could overwrite while its value is still needed.
  bool read_exactly = false;  // No user of the value reads past the end of the tile.
  bool kept = true;           // A link whose result is needed by more than the next link, or that sum.
  uint8_t links_left = 0;     // In its chain, itself included.
  Loop loop = nullptr;
};

struct Total {
  DType type;  // Of the values.
  vm::Scalar identity;
  Folds folds;
  decltype(Folds::columns) merge;  // Combines two arrays of totals.
};

// One pass over the elements of some rows, and the row steps that come before it.
struct Pass {
  std::vector<TileStep> row_steps, element_steps;
  std::vector<uint16_t> totals;  // Those that the pass starts afresh.
};

struct Schedule {
  std::vector<TileStep> uniform_steps;
  std::vector<Pass> passes;
  std::vector<TileStep> final_steps;
  int registers = 0;
};

struct ScheduledProgram {
  explicit ScheduledProgram(const npukit_program& source);
  ScheduledProgram(const ScheduledProgram&) = delete;

  std::vector<vm::Instruction> source_instructions;
  npukit_program source;  // As it was given, to check launches against.

  Schedule resident;   // For rows that fit one tile, whose values stay in registers from pass to pass.
  Schedule streaming;  // For longer rows, whose values each pass computes again.
  std::vector<Total> totals;
  Splatter splatter = FindSplatter();

  // The maps of the accesses that run most often, the one whose order matters most first.
  std::vector<uint16_t> busy_maps;
  std::vector<uint16_t> index_maps;  // Those that are read as values.
  int cost = 0;                      // Of one point, in simple instructions.
  kit::ProgramFacts facts;           // Of the instructions that run.
};

}  // namespace npukit::host

// A program, compiled into the steps that run on each tile.
#pragma once

#include <vector>

#include "core/drivers/host/chain.h"
#include "core/drivers/host/collisions.h"
#include "core/drivers/kit/programs.h"

namespace npukit::host {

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
  std::vector<std::unique_ptr<Chain>> chains;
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
  int64_t chain_lanes = ChainLanes();
  Collisions collisions;

  // The maps of the accesses that run most often, the one whose order matters most first.
  std::vector<uint16_t> busy_maps;
  // For each instruction that runs most often and that fills a register, the maps that it depends on, as bits.
  std::vector<uint64_t> unchained_maps;
  // For each gather, the maps that its offset depends on, likewise.
  std::vector<uint64_t> offset_maps;
  bool fills_no_register = false;  // Its busiest steps are loads, one chain, and folds of what was loaded.
  int cost = 0;                    // Of one point, in simple instructions.
  kit::ProgramFacts facts;         // Of the instructions that run.
};

}  // namespace npukit::host

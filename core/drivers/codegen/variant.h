// A class of layouts. A routine has one kernel for each class that it meets.
#pragma once

#include <compare>
#include <cstdint>

namespace npukit::codegen {

// A thread works on a tile of `steps` times `slots` points at once. A step's slots are neighbours in one dimension, so
// one wide access can serve them. A row is shared by a power of two of a group's threads, which are its lanes.
enum class Shape : uint8_t {
  kPointwise,    // Slots are neighbouring rows. Steps are a group's width apart.
  kTransposing,  // Pointwise too, but steps are neighbours in a second dimension.
  kRows,         // Slots are neighbouring elements. The lanes take the row's steps in turns.
  kColumns,      // Likewise, but slots are neighbouring rows.
};

struct Variant {
  auto operator<=>(const Variant&) const = default;

  int points() const { return steps * slots; }
  bool has_elements() const { return shape == Shape::kRows || shape == Shape::kColumns; }

  Shape shape = Shape::kPointwise;
  int steps = 1;
  int slots = 1;
  // The most dimensions.
  int parallel_rank = 0;
  int reduced_rank = 0;
  bool is_narrow = true;   // It counts in 32 bits.
  bool holds_row = false;  // One tile of each lane covers the row, which stays in registers through all phases.
  bool has_lanes = true;   // Otherwise a row has one thread.
  bool has_table = false;  // Its words are in a buffer.
  // Sets of maps, as bits.
  uint64_t packed_maps = 0;    // The slots of a step lie side by side, and are aligned.
  uint64_t repeated_maps = 0;  // They all lie in one place.
  uint64_t crossing_maps = 0;  // The steps of a slot lie side by side, and are aligned.
};

// The most bytes that one instruction loads or stores.
inline constexpr int kPackBytes = 16;

}  // namespace npukit::codegen

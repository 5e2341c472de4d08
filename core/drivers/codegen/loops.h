// The order of a kernel's work, as a tree of loops, barriers and shuffles.
#pragma once

#include <optional>
#include <vector>

#include "core/drivers/codegen/routine.h"
#include "core/drivers/codegen/target.h"
#include "core/drivers/codegen/variant.h"

namespace npukit::codegen {

// The terms of a sum are exp(x - shift), and the shift is a value of the row that takes a pass of its own to find.
struct ShiftedExponent {
  int x;
  int shift;
};

struct Node {
  enum class Kind {
    kLocate,     // Finds the tile of elements, in the maps of `ids`.
    kCompute,    // Runs `ids`, which have one scope, at each point of the tile.
    kWrite,      // Likewise, for stores and atomics.
    kBegin,      // Gives a reduction or a scan the total of no terms.
    kAdd,        // Adds the tile to that. A scan's lanes meet here, by the exchanges in `body`.
    kJoin,       // Combines the totals of a reduction's lanes, by those in `body`.
    kShuffle,    // An exchange among the lanes whose threads differ in the bits from `low_bit` to before `high_bit`.
    kShare,      // The same through shared memory, with barriers.
    kBarrier,    // Between loads and writes of the device's memory.
    kLoop,       // Runs `body` for each tile of the lane.
    kFirstLane,  // Runs `body` in one lane of each row.
  };

  Kind kind;
  std::vector<int> ids{};
  std::vector<Node> body{};
  int low_bit = 0;
  int high_bit = 0;
  std::optional<ShiftedExponent> exponent{};  // For the kBegin of a sum that shares the pass of its shift.
};

// A phase is one pass over the row. Unless the row is held, a pass computes again whatever it needs of each element.
std::vector<Node> BuildLoops(const Routine& routine, const Variant& variant, const Target& target);

}  // namespace npukit::codegen

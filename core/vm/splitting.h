// Lowers a program to several, so that the parts of a long row can be worked on side by side.
#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "core/vm/builder.h"

namespace npukit::vm {

// The driver cuts each row into parts, which are runs of its elements in order, and launches the stages one after
// another. They hand results on through arrays of the driver's.
struct RowSplit {
  enum class Over {
    kParts,  // Each part is a row of the launch.
    kRows,   // The rows are the program's, and each has an element for each of its parts.
  };

  struct Stage {
    Over over;
    std::unique_ptr<Builder> code;
  };

  // Array i is buffer `buffer_count + i` of the stages. It holds one value of each row, or else `parts + 1` layers
  // that hold one each.
  struct Array {
    DType dtype;
    bool has_layers;
  };

  // The stages' maps after the program's own. The first gives a row's place in the first layer, and the others its
  // place in the layer of the part, and in the one after that.
  enum Map { kRow, kPart, kNextPart, kMapCount };

  std::vector<Stage> stages;
  std::vector<Array> arrays;
};

// The program has no dead code. Gives nothing if the stages would need too many buffers or maps.
//
// Every part repeats the loads of row scope. So do not split a launch that stores all elements of a row to one place.
// A part has fewer than 2^31 elements.
std::optional<RowSplit> SplitRows(const npukit_program& program);

}  // namespace npukit::vm

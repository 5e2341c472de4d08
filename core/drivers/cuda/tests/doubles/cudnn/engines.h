// Which engines the heuristics offer for a graph.
#pragma once

#include <optional>

#include "core/drivers/cuda/tests/doubles/cudnn/graph.h"

namespace npukit::cuda::doubles::cudnn {

// An engine does what its note says, so a caller that should have refused it gets worse numbers.
struct Engine {
  std::optional<cudnnBackendNumericalNote_t> note;
  int64_t workspace_size = 0;
  bool compiles = true;  // Otherwise its execution plan cannot be finalized.
};

// In the order of the heuristics. It is empty if the graph is beyond the support surface.
std::vector<Engine> EnginesFor(const Graph& graph, cudnnBackendHeurMode_t mode);

}  // namespace npukit::cuda::doubles::cudnn

// Chooses the engine that runs a graph.
#pragma once

#include "core/drivers/cuda/dnn/graph.h"
#include "core/drivers/cuda/dnn/sequence.h"

namespace npukit::cuda::dnn {

struct EngineRules {
  // An engine with one of these notes is never used.
  std::vector<cudnnBackendNumericalNote_t> refused;
  // Whether to use a nondeterministic engine only if none of the fastest few is deterministic.
  bool prefers_determinism = false;
  uint64_t largest_workspace = UINT64_MAX;
};

// Adds the graph as a step, with the first engine that meets the rules among those of cuDNN's heuristics, and then of
// its fallbacks. Declines if there is none.
void AddGraph(Sequence& sequence, Graph graph, const EngineRules& rules);

}  // namespace npukit::cuda::dnn

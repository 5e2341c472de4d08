// Runs a graph on the CPU, one operation at a time. Every tensor, also a virtual one, is rounded to its type.
#pragma once

#include "core/drivers/cuda/tests/doubles/cudnn/engines.h"

namespace npukit::cuda::doubles::cudnn {

// By unique id.
struct Memory {
  std::map<int64_t, std::byte*> addresses;
  std::map<int64_t, float> constants;
};

void Execute(const Graph& graph, const Engine& engine, const Memory& memory);

}  // namespace npukit::cuda::doubles::cudnn

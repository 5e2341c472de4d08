// Stream capture, and graphs that are one chain of nodes.
#pragma once

#include <variant>

#include "core/drivers/cuda/tests/doubles/libcuda/kernels.h"
#include "core/drivers/cuda/tests/doubles/libcuda/streams.h"

namespace npukit::cuda::doubles {

// In the order of CUgraphNodeType.
using Node = std::variant<KernelLaunch, CUDA_MEMCPY3D, CUDA_MEMSET_NODE_PARAMS>;

// Queues the node, or adds it to the graph that the stream is capturing.
void Submit(CUstream stream, Node node);

// For a call that may synchronise, which only a relaxed capture allows.
void RefuseUnsafeCall();

}  // namespace npukit::cuda::doubles

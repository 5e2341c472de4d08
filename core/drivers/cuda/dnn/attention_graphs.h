// cuDNN finds its fused attention by matching a graph. So these graphs have the operations, the order and the dtypes
// that NVIDIA's cudnn-frontend gives them, also where a simpler graph would mean the same.
#pragma once

#include "core/drivers/cuda/dnn/attention_problem.h"
#include "core/drivers/cuda/dnn/graph.h"
#include "core/drivers/cuda/dnn/sequence.h"

namespace npukit::cuda::dnn {

struct RandomState {
  View seed;
  View offset;
};

// The tensors lie as cuDNN wants them. There is a random state if there is dropout.
Graph ForwardAttentionGraph(const AttentionProblem& problem, const AttentionTensors& placed,
                            const std::optional<RandomState>& random);

// It reserves the intermediates that cuDNN keeps in memory.
Graph BackwardAttentionGraph(const AttentionProblem& problem, const AttentionTensors& placed,
                             const std::optional<RandomState>& random, Sequence& sequence);

}  // namespace npukit::cuda::dnn

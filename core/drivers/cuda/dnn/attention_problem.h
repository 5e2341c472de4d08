// A request for attention or its gradients, of either version, once its operands are known to agree.
#pragma once

#include <optional>

#include "core/abi/named_kernels.h"
#include "core/drivers/cuda/dnn/view.h"

namespace npukit::cuda::dnn {

struct AttentionGradients {
  View query;
  View key;
  View value;
  View out;
};

// Every view has four dimensions.
struct AttentionTensors {
  View query;
  View key;
  View value;
  std::optional<View> mask;
  View out;
  View logsumexp;
  std::optional<AttentionGradients> gradients;
};

struct AttentionProblem {
  // Fails on sizes that disagree, and declines dtypes that do.
  AttentionProblem(const kit::Signature& signature, double scale, bool causal, double dropout);

  vm::DType dtype() const { return tensors.query.dtype; }
  bool is_backward() const { return tensors.gradients.has_value(); }

  AttentionTensors tensors;
  int64_t batches = 0;
  int64_t heads = 0;
  int64_t key_heads = 0;
  int64_t queries = 0;
  int64_t keys = 0;
  int64_t features = 0;
  int64_t channels = 0;
  float scale;
  bool causal;
  double dropout;
};

}  // namespace npukit::cuda::dnn

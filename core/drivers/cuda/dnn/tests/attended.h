// The operands of attention and its gradients, and their comparison with the conformance suite's reference.
#pragma once

#include <optional>

#include "core/conformance/attention_reference.h"
#include "core/drivers/cuda/dnn/tests/harness.h"

namespace npukit::conformance {

// The order of [B, H, L, E] in memory.
inline const Numbers kHeadsApart = {0, 1, 2, 3};
inline const Numbers kHeadsInterleaved = {0, 2, 1, 3};

struct Attention {
  Attention(Case& c, DType dtype, const AttentionSizes& sizes, const Numbers& order = kHeadsApart);

  // A mask that is broadcast where `distinct` has a 0.
  void AddMask(DType dtype, const Numbers& distinct);
  // Makes the mask -infinity from one key to the end.
  void Hide(int64_t batch, int64_t head, int64_t row, int64_t first_key = 0);

  void CheckForward();
  void CheckBackward();

  std::vector<const Array*> ForwardOperands() const;
  kernels::Request ForwardRequest(int64_t offset = 0) const;
  Planned PlanForward() const;
  Planned PlanBackward() const;

  Case& c;
  AttentionSizes sizes;
  kernels::AttentionV2::Attributes attributes = {.scale = kAttentionScale};
  Array query;
  Array key;
  Array value;
  Array out;
  Array grad_out;
  Array logsumexp;
  std::optional<Array> mask;

 private:
  AttentionOutputs Expected() const;
};

}  // namespace npukit::conformance

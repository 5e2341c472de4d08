#include "core/drivers/cuda/dnn/attention_problem.h"

namespace npukit::cuda::dnn {

AttentionProblem::AttentionProblem(const kit::Signature& signature, double scale, bool causal, double dropout)
    : scale(float(scale)), causal(causal), dropout(dropout) {
  using Forward = kernels::Attention;
  using Backward = kernels::AttentionBackward;
  // The backward kernel's operands end with the forward one's.
  const int first = int(signature.operands.size() - Forward::kSchema.operands.size());

  const Sizes& query = signature.SizesOf(first + Forward::kQuery, 4);
  const Sizes& value = signature.SizesOf(first + Forward::kValue, 4);
  batches = query[0];
  heads = query[1];
  queries = query[2];
  features = query[3];
  key_heads = value[1];
  keys = value[2];
  channels = value[3];

  const vm::DType dtype = signature.operands[first + Forward::kQuery].dtype;
  const auto take = [&](int operand, const Sizes& sizes, vm::DType expected) {
    signature.ExpectSizes(operand, sizes);
    DeclineUnless(signature.operands[operand].dtype == expected && vm::IsFloat(expected),
                  "the operands must be floats of one dtype");
    return ViewOf(signature, operand);
  };
  tensors.query = take(first + Forward::kQuery, query, dtype);
  tensors.key = take(first + Forward::kKey, {batches, key_heads, keys, features}, dtype);
  tensors.value = take(first + Forward::kValue, {batches, key_heads, keys, channels}, dtype);
  tensors.out = take(first + Forward::kOut, {batches, heads, queries, channels}, dtype);
  tensors.logsumexp = take(first + Forward::kLogsumexp, {batches, heads, queries}, vm::ValueType(dtype)).Unsqueezed(3);
  if (const kit::Operand& mask = signature.operands[first + Forward::kMask]; mask.present) {
    tensors.mask = take(first + Forward::kMask, {batches, heads, queries, keys}, mask.dtype);
  }
  if (first > 0) {
    tensors.gradients = {.query = take(Backward::kGradQuery, query, dtype),
                         .key = take(Backward::kGradKey, tensors.key.sizes, dtype),
                         .value = take(Backward::kGradValue, value, dtype),
                         .out = take(Backward::kGradOut, tensors.out.sizes, dtype)};
  }
  DeclineUnless(heads % key_heads == 0, "the key heads must divide the query heads");
  DeclineUnless(dropout >= 0 && dropout <= 1, "the dropout is no probability");
}

}  // namespace npukit::cuda::dnn

#include "core/drivers/cuda/dnn/attention_graphs.h"

#include <limits>

namespace npukit::cuda::dnn {
namespace {

class AttentionGraph {
 public:
  AttentionGraph(const AttentionProblem& problem, const AttentionTensors& placed,
                 const std::optional<RandomState>& random)
      : problem_(problem),
        placed_(placed),
        random_(random),
        type_(CudnnType(problem.dtype())),
        score_sizes_({problem.batches, problem.heads, problem.queries, problem.keys}),
        row_sizes_({problem.batches, problem.heads, problem.queries, 1}),
        keep_(float(1 - problem.dropout)),
        query_(graph_.InMemory(placed.query)),
        transposed_key_(graph_.InMemory(placed.key.Transposed())),
        scale_(graph_.Constant(problem.scale)) {}

  Graph Forward() {
    const Tensor scores = HideLaterKeys(Scores());
    const Tensor peak = graph_.Reduce(CUDNN_REDUCE_TENSOR_MAX, scores, graph_.Virtual(row_sizes_));
    const Tensor powers = graph_.Apply(CUDNN_POINTWISE_EXP, {graph_.Apply(CUDNN_POINTWISE_SUB, {scores, peak})});
    const Tensor total = graph_.Reduce(CUDNN_REDUCE_TENSOR_ADD, powers, graph_.Virtual(row_sizes_));
    const Tensor logarithm = graph_.Apply(CUDNN_POINTWISE_LOG, {total});
    graph_.Apply(CUDNN_POINTWISE_ADD, {peak, logarithm}, graph_.InMemory(placed_.logsumexp));

    const Tensor weights = graph_.Virtual(score_sizes_, type_);
    if (random_) {
      const Tensor softmax = graph_.Apply(CUDNN_POINTWISE_DIV, {powers, total});
      const Tensor kept = Multiply(softmax, DropoutMask());
      graph_.Apply(CUDNN_POINTWISE_MUL, {kept, graph_.Constant(1 / keep_)}, weights);
    } else {
      graph_.Apply(CUDNN_POINTWISE_DIV, {powers, total}, weights);
    }
    const Tensor value = graph_.InMemory(placed_.value);
    graph_.Matmul(weights, value, graph_.InMemory(placed_.out));
    return std::move(graph_);
  }

  Graph Backward(Sequence& sequence) {
    const AttentionGradients& gradients = *placed_.gradients;
    const Tensor grad_out = graph_.InMemory(gradients.out);
    std::optional<Tensor> dropout_mask;
    std::optional<Tensor> dropout_scale;
    if (random_) {
      dropout_mask = DropoutMask();
      dropout_scale = graph_.Constant(1 / keep_);
    }
    const auto times = [&](const Tensor& x, const std::optional<Tensor>& factor) {
      return factor ? Multiply(x, *factor) : x;
    };

    const Tensor products = Multiply(grad_out, graph_.InMemory(placed_.out));
    const Tensor row_sums = graph_.Reduce(CUDNN_REDUCE_TENSOR_ADD, products, graph_.Virtual(row_sizes_));
    const Tensor mean_slopes = graph_.InMemory(sequence.Reserve(NPUKIT_FLOAT32, row_sizes_));
    graph_.Apply(CUDNN_POINTWISE_MUL, {row_sums, graph_.Constant(keep_)}, mean_slopes);

    const Tensor scores = Scores();
    const Tensor shifted = graph_.Apply(CUDNN_POINTWISE_SUB, {scores, graph_.InMemory(placed_.logsumexp)});
    const Tensor softmax = graph_.Apply(CUDNN_POINTWISE_EXP, {HideLaterKeys(shifted)});
    AddOverQueries(times(times(softmax, dropout_mask), dropout_scale), grad_out, gradients.value);

    const Tensor transposed_value = graph_.InMemory(placed_.value.Transposed());
    const Tensor slopes = graph_.Matmul(grad_out, transposed_value, graph_.Virtual(score_sizes_));
    const Tensor centred = graph_.Apply(CUDNN_POINTWISE_SUB, {times(slopes, dropout_mask), mean_slopes});
    const Tensor grad_scores = Multiply(times(Multiply(centred, softmax), dropout_scale), scale_);
    AddOverQueries(grad_scores, query_, gradients.key);

    const Tensor key = graph_.Transpose(transposed_key_, CUDNN_DATA_FLOAT);
    const Tensor sums = graph_.InMemory(sequence.Reserve(NPUKIT_FLOAT32, gradients.query.sizes));
    graph_.Matmul(grad_scores, key, sums);
    graph_.Apply(CUDNN_POINTWISE_IDENTITY, {sums}, graph_.InMemory(gradients.query));
    return std::move(graph_);
  }

 private:
  Tensor Multiply(const Tensor& a, const Tensor& b) { return graph_.Apply(CUDNN_POINTWISE_MUL, {a, b}); }

  Tensor Scores() {
    Tensor scores = Multiply(graph_.Matmul(query_, transposed_key_, graph_.Virtual(score_sizes_)), scale_);
    if (!placed_.mask) {
      return scores;
    }
    return graph_.Apply(CUDNN_POINTWISE_ADD, {scores, graph_.InMemory(*placed_.mask)});
  }

  Tensor HideLaterKeys(const Tensor& scores) {
    if (!problem_.causal) {
      return scores;
    }
    const Tensor query = graph_.Index(scores, 2);
    const Tensor key = graph_.Index(scores, 3);
    const Tensor is_seen = graph_.IsAtLeast(query, key);
    const Tensor hidden = graph_.Constant(-std::numeric_limits<float>::infinity());
    return graph_.Apply(CUDNN_POINTWISE_BINARY_SELECT, {scores, hidden, is_seen});
  }

  Tensor DropoutMask() {
    const Tensor seed = graph_.InMemory(random_->seed);
    return graph_.Bernoulli(score_sizes_, keep_, seed, graph_.InMemory(random_->offset));
  }

  // gradient = weights^T @ rows, summed over the heads that share a key head.
  void AddOverQueries(const Tensor& weights, const Tensor& rows, const View& gradient) {
    const Tensor transposed = graph_.Transpose(weights, type_);
    const Tensor result = graph_.InMemory(gradient);
    if (problem_.heads == problem_.key_heads) {
      graph_.Matmul(transposed, rows, result);
      return;
    }
    Sizes sizes = gradient.sizes;
    sizes[1] = problem_.heads;
    graph_.Reduce(CUDNN_REDUCE_TENSOR_ADD, graph_.Matmul(transposed, rows, graph_.Virtual(sizes, type_)), result);
  }

  const AttentionProblem& problem_;
  const AttentionTensors& placed_;
  const std::optional<RandomState>& random_;
  const cudnnDataType_t type_;
  const Sizes score_sizes_;
  const Sizes row_sizes_;
  const float keep_;
  Graph graph_;
  const Tensor query_;
  const Tensor transposed_key_;
  const Tensor scale_;
};

}  // namespace

Graph ForwardAttentionGraph(const AttentionProblem& problem, const AttentionTensors& placed,
                            const std::optional<RandomState>& random) {
  return AttentionGraph(problem, placed, random).Forward();
}

Graph BackwardAttentionGraph(const AttentionProblem& problem, const AttentionTensors& placed,
                             const std::optional<RandomState>& random, Sequence& sequence) {
  return AttentionGraph(problem, placed, random).Backward(sequence);
}

}  // namespace npukit::cuda::dnn

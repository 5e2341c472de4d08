#include "core/drivers/cuda/tests/doubles/cudnn/engines.h"

#include <algorithm>
#include <span>
#include <string>

namespace npukit::cuda::doubles::cudnn {
namespace {

constexpr int64_t kVectorBytes = 16;
constexpr int64_t kOddWorkspace = 131;
constexpr int64_t kHugeWorkspace = int64_t{1} << 40;

// The runs of operations in the graphs of cudnn-frontend. One that begins with ? may be left out.
constexpr std::string_view kForwardAttention[] = {
    "matmul mul ", "?add ", "?index index ge select ", "max sub exp sum log add div ", "?rng mul mul ", "matmul "};

constexpr std::string_view kBackwardAttention[] = {"?rng ",
                                                   "mul sum mul matmul mul ",
                                                   "?add ",
                                                   "sub ",
                                                   "?index index ge select ",
                                                   "exp ",
                                                   "?mul mul ",
                                                   "reshape matmul ",
                                                   "?sum ",
                                                   "matmul ",
                                                   "?mul ",
                                                   "sub mul mul ",
                                                   "?mul ",
                                                   "reshape matmul ",
                                                   "?sum ",
                                                   "reshape matmul identity "};

bool Matches(const Graph& graph, std::span<const std::string_view> pattern) {
  std::string names;
  for (const Operation& operation : graph.operations) {
    names += std::string(operation.name) + " ";
  }
  std::string_view rest = names;
  for (const std::string_view run : pattern) {
    const bool is_optional = run.starts_with('?');
    const std::string_view wanted = run.substr(is_optional ? 1 : 0);
    if (rest.starts_with(wanted)) {
      rest.remove_prefix(wanted.size());
    } else if (!is_optional) {
      return false;
    }
  }
  return rest.empty();
}

// The real one does not check the strides, and gives wrong results for those that this refuses.
bool IsMatrixOfHeads(const Tensor& tensor) {
  const size_t inner = tensor.strides[3] == 1 ? 3 : 2;
  for (size_t d = 0; d < 4; ++d) {
    const int64_t bytes = tensor.strides[d] * tensor.ElementSize();
    if (d != inner && (bytes == 0 || bytes % kVectorBytes != 0)) {
      return false;
    }
  }
  return tensor.strides[inner] == 1 && tensor.sizes[inner] % 8 == 0 && tensor.sizes[inner] <= 256 &&
         tensor.alignment >= kVectorBytes;
}

bool IsPackedStatistic(const Tensor& tensor) {
  const Integers& sizes = tensor.sizes;
  return tensor.type == CUDNN_DATA_FLOAT && tensor.strides == Integers{sizes[1] * sizes[2], sizes[2], 1, 1};
}

bool IsBias(const Tensor& tensor) {
  return tensor.strides[3] == 1 && tensor.alignment >= kVectorBytes && tensor.type != CUDNN_DATA_DOUBLE;
}

bool SupportsAttention(const Graph& graph) {
  if (!Matches(graph, kForwardAttention) && !Matches(graph, kBackwardAttention)) {
    return false;
  }
  const Operation& scores = *std::ranges::find(graph.operations, "matmul", &Operation::name);
  const cudnnDataType_t type = scores.tensors[0].type;
  const bool is_key_transposed = scores.tensors[1].strides[2] == 1;
  if ((type != CUDNN_DATA_HALF && type != CUDNN_DATA_BFLOAT16) || !is_key_transposed) {
    return false;
  }
  for (const Operation& operation : graph.operations) {
    for (const Tensor& tensor : operation.tensors) {
      if (tensor.is_virtual || tensor.is_by_value || operation.name == "rng") {
        continue;
      }
      // The query's gradient is summed in float32, and then cast.
      const bool is_sums = graph.operations.back().name == "identity" && tensor == graph.operations.back().tensors[0];
      const bool is_supported = tensor.sizes[3] == 1 ? IsPackedStatistic(tensor)
                                : operation.name == "add"
                                    ? IsBias(tensor)
                                    : IsMatrixOfHeads(tensor) && tensor.type == (is_sums ? CUDNN_DATA_FLOAT : type);
      if (!is_supported) {
        return false;
      }
    }
  }
  return true;
}

bool SupportsConvolution(const Operation& operation) {
  const cudnnDataType_t type = operation.output().type;
  const int64_t precision = operation.settings.Integer(CUDNN_ATTR_CONVOLUTION_COMP_TYPE);
  if (precision != (type == CUDNN_DATA_DOUBLE ? CUDNN_DATA_DOUBLE : CUDNN_DATA_FLOAT)) {
    return false;
  }
  return std::ranges::all_of(operation.tensors, [&](const Tensor& tensor) {
    return tensor.type == type && !tensor.is_virtual && std::ranges::min(tensor.strides) > 0;
  });
}

// The unsuitable ones come first. As in the real one, float32 without tensor cores is nondeterministic in the
// heuristics' gradients, and only fallbacks take a tensor that is not aligned.
std::vector<Engine> ConvolutionEngines(const Operation& operation, cudnnBackendHeurMode_t mode) {
  if (mode == CUDNN_HEUR_MODE_FALLBACK) {
    return {{}};
  }
  if (std::ranges::min(operation.tensors, {}, &Tensor::alignment).alignment < kVectorBytes) {
    return {};
  }
  std::vector<Engine> engines = {{.note = CUDNN_NUMERICAL_NOTE_DOWN_CONVERT_INPUTS},
                                 {.note = CUDNN_NUMERICAL_NOTE_REDUCED_PRECISION_REDUCTION},
                                 {.note = std::nullopt, .workspace_size = kHugeWorkspace},
                                 {.note = std::nullopt, .compiles = false},
                                 {.note = CUDNN_NUMERICAL_NOTE_TENSOR_CORE, .workspace_size = kOddWorkspace}};
  if (operation.result != kY) {
    engines.push_back({.note = CUDNN_NUMERICAL_NOTE_NONDETERMINISTIC});
  }
  return engines;
}

}  // namespace

std::vector<Engine> EnginesFor(const Graph& graph, cudnnBackendHeurMode_t mode) {
  const Operation& first = graph.operations[0];
  if (graph.operations.size() == 1 && first.IsConvolution() && SupportsConvolution(first)) {
    return ConvolutionEngines(first, mode);
  }
  if (mode != CUDNN_HEUR_MODE_FALLBACK && SupportsAttention(graph)) {
    return {{.note = CUDNN_NUMERICAL_NOTE_TENSOR_CORE, .workspace_size = kOddWorkspace}};
  }
  return {};
}

}  // namespace npukit::cuda::doubles::cudnn

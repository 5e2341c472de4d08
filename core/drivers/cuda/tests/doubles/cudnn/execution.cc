#include "core/drivers/cuda/tests/doubles/cudnn/execution.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>

#include "core/drivers/cuda/tests/doubles/cudnn/correlation.h"
#include "core/vm/arithmetic.h"

namespace npukit::cuda::doubles::cudnn {
namespace {

vm::DType DTypeOf(cudnnDataType_t type) {
  switch (type) {
    case CUDNN_DATA_HALF: return NPUKIT_FLOAT16;
    case CUDNN_DATA_BFLOAT16: return NPUKIT_BFLOAT16;
    case CUDNN_DATA_DOUBLE: return NPUKIT_FLOAT64;
    default: return NPUKIT_FLOAT32;  // It holds every index and bool of a test.
  }
}

void Round(Values& values, vm::DType dtype) {
  for (double& x : values) {
    x = dtype == NPUKIT_FLOAT32 ? float(x)
                                : vm::AsDouble(vm::ValueType(dtype), vm::Cast({.f64 = x}, NPUKIT_FLOAT64, dtype));
  }
}

void CutToTf32(Values& values) {
  for (double& x : values) {
    x = std::bit_cast<float>(std::bit_cast<uint32_t>(float(x)) & 0xFFFFE000);
  }
}

// For each element of `sizes` in row-major order, where a tensor has it. If the tensor is smaller in a dimension,
// neighbours share an element.
Integers Places(const Integers& sizes, const Integers& tensor_sizes, const Integers& strides) {
  Integers places = {0};
  for (size_t d = 0; d < sizes.size(); ++d) {
    Integers steps(sizes[d]);
    for (int64_t i = 0; i < sizes[d]; ++i) {
      steps[i] = i / (sizes[d] / tensor_sizes[d]) * strides[d];
    }
    Integers finer;
    finer.reserve(places.size() * sizes[d]);
    for (const int64_t place : places) {
      for (const int64_t step : steps) {
        finer.push_back(place + step);
      }
    }
    places = std::move(finer);
  }
  return places;
}

// The same, in the tensor's Values.
Integers DensePlaces(const Integers& sizes, const Tensor& tensor) {
  Integers strides(sizes.size(), 1);
  for (size_t d = sizes.size() - 1; d > 0; --d) {
    strides[d - 1] = strides[d] * tensor.sizes[d];
  }
  return Places(sizes, tensor.sizes, strides);
}

double Evaluate(cudnnPointwiseMode_t mode, double x, double b, double condition) {
  switch (mode) {
    case CUDNN_POINTWISE_EXP: return std::exp(x);
    case CUDNN_POINTWISE_LOG: return std::log(x);
    case CUDNN_POINTWISE_ADD: return x + b;
    case CUDNN_POINTWISE_SUB: return x - b;
    case CUDNN_POINTWISE_MUL: return x * b;
    case CUDNN_POINTWISE_DIV: return x / b;
    case CUDNN_POINTWISE_CMP_GE: return x >= b ? 1 : 0;
    case CUDNN_POINTWISE_BINARY_SELECT: return condition != 0 ? x : b;
    default: return x;
  }
}

class Execution {
 public:
  Execution(const Engine& engine, const Memory& memory) : engine_(engine), memory_(memory) {}

  void Run(const Operation& operation) {
    const Tensor& output = operation.output();
    Values result = Compute(operation);
    const vm::DType dtype = DTypeOf(output.type);
    Round(result, dtype);
    if (!output.is_virtual) {
      std::byte* first = memory_.addresses.at(output.id);
      const Integers places = Places(output.sizes, output.sizes, output.strides);
      for (size_t i = 0; i < places.size(); ++i) {
        const vm::Scalar value = vm::FloatScalar(vm::ValueType(dtype), result[i]);
        vm::WriteElement(dtype, value, first + places[i] * vm::SizeOf(dtype));
      }
    }
    values_[output.id] = std::move(result);
  }

 private:
  Values Compute(const Operation& operation) {
    if (operation.IsConvolution()) {
      return Convolution(operation);
    }
    if (operation.name == "matmul") {
      return Matmul(operation);
    }
    if (operation.name == "sum" || operation.name == "max") {
      return Reduction(operation);
    }
    if (operation.name == "reshape") {
      return Transposed(operation.tensors[0]);
    }
    if (operation.name == "rng") {
      return Bernoulli(operation);
    }
    return operation.name == "index" ? Indices(operation) : Pointwise(operation);
  }

  const Values& Read(const Tensor& tensor) {
    const auto [found, is_new] = values_.try_emplace(tensor.id);
    Values& values = found->second;
    if (is_new && tensor.is_by_value) {
      values = {memory_.constants.at(tensor.id)};
    } else if (is_new) {
      const vm::DType dtype = DTypeOf(tensor.type);
      const std::byte* first = memory_.addresses.at(tensor.id);
      for (const int64_t place : Places(tensor.sizes, tensor.sizes, tensor.strides)) {
        values.push_back(vm::AsDouble(vm::ValueType(dtype), vm::ReadElement(dtype, first + place * vm::SizeOf(dtype))));
      }
    }
    return values;
  }

  Values Gathered(const Tensor& tensor, const Integers& places) {
    const Values& values = Read(tensor);
    Values gathered(places.size());
    std::ranges::transform(places, gathered.begin(), [&](int64_t place) { return values[place]; });
    return gathered;
  }

  Values Convolution(const Operation& operation) {
    std::array<Values, 3> arrays;
    for (const size_t role : {kX, kW, kY}) {
      const Tensor& tensor = operation.tensors[role];
      arrays[role] = role == operation.result ? Values(tensor.Count()) : Read(tensor);
      if (engine_.note == CUDNN_NUMERICAL_NOTE_DOWN_CONVERT_INPUTS) {
        Round(arrays[role], NPUKIT_BFLOAT16);
      }
      if (engine_.note == CUDNN_NUMERICAL_NOTE_TENSOR_CORE && tensor.type == CUDNN_DATA_FLOAT) {
        CutToTf32(arrays[role]);
      }
    }
    Correlate(operation, arrays);
    if (engine_.note == CUDNN_NUMERICAL_NOTE_REDUCED_PRECISION_REDUCTION) {
      Round(arrays[operation.result], NPUKIT_BFLOAT16);
    }
    return std::move(arrays[operation.result]);
  }

  Values Matmul(const Operation& operation) {
    const Integers& sizes = operation.output().sizes;
    const int64_t depth = operation.tensors[0].sizes[3];
    const int64_t sharing_heads = sizes[1] / operation.tensors[1].sizes[1];
    const Values& a = Read(operation.tensors[0]);
    const Values& b = Read(operation.tensors[1]);
    Values product(operation.output().Count());
    for (int64_t row = 0; row < sizes[0] * sizes[1] * sizes[2]; ++row) {
      const double* matrix = &b[row / sizes[2] / sharing_heads * depth * sizes[3]];
      for (int64_t k = 0; k < depth; ++k) {
        const double factor = a[row * depth + k];
        for (int64_t column = 0; column < sizes[3]; ++column) {
          product[row * sizes[3] + column] += factor * matrix[k * sizes[3] + column];
        }
      }
    }
    return product;
  }

  Values Reduction(const Operation& operation) {
    const bool is_sum = operation.name == "sum";
    const Values& terms = Read(operation.tensors[0]);
    const Integers places = DensePlaces(operation.tensors[0].sizes, operation.output());
    Values result(operation.output().Count(), is_sum ? 0 : -INFINITY);
    for (size_t i = 0; i < terms.size(); ++i) {
      double& combined = result[places[i]];
      combined = is_sum ? combined + terms[i] : std::max(combined, terms[i]);
    }
    return result;
  }

  Values Transposed(const Tensor& tensor) {
    const int64_t rows = tensor.sizes[2];
    const int64_t columns = tensor.sizes[3];
    const Integers sizes = {tensor.sizes[0] * tensor.sizes[1], columns, rows};
    return Gathered(tensor, Places(sizes, sizes, {rows * columns, 1, columns}));
  }

  // As in the real one, a mask uses up many offsets after its own.
  Values Bernoulli(const Operation& operation) const {
    int64_t seed = 0;
    int64_t offset = 0;
    std::memcpy(&seed, memory_.addresses.at(operation.tensors[0].id), sizeof seed);
    std::memcpy(&offset, memory_.addresses.at(operation.tensors[1].id), sizeof offset);
    const double probability = operation.settings.At(CUDNN_ATTR_RNG_BERNOULLI_DIST_PROBABILITY).real;
    Values mask(operation.output().Count());
    for (size_t i = 0; i < mask.size(); ++i) {
      mask[i] = vm::Philox(seed, 0, offset + i) < probability * 0x1p32 ? 1 : 0;
    }
    return mask;
  }

  static Values Indices(const Operation& operation) {
    const Integers& sizes = operation.output().sizes;
    Integers strides(sizes.size());
    strides.at(operation.settings.Integer(CUDNN_ATTR_POINTWISE_AXIS)) = 1;
    const Integers indices = Places(sizes, sizes, strides);
    return {indices.begin(), indices.end()};
  }

  Values Pointwise(const Operation& operation) {
    const Integers& sizes = operation.output().sizes;
    std::array<Values, 3> arguments;
    for (size_t i = 0; i < arguments.size(); ++i) {
      const Tensor& tensor = operation.tensors[i < operation.result ? i : 0];
      arguments[i] = tensor.sizes == sizes ? Read(tensor) : Gathered(tensor, DensePlaces(sizes, tensor));
    }
    const auto mode = cudnnPointwiseMode_t(operation.settings.Integer(CUDNN_ATTR_POINTWISE_MODE));
    Values& result = arguments[0];
    for (size_t i = 0; i < result.size(); ++i) {
      result[i] = Evaluate(mode, result[i], arguments[1][i], arguments[2][i]);
    }
    return std::move(result);
  }

  const Engine& engine_;
  const Memory& memory_;
  std::map<int64_t, Values> values_;
};

}  // namespace

void Execute(const Graph& graph, const Engine& engine, const Memory& memory) {
  Execution execution(engine, memory);
  for (const Operation& operation : graph.operations) {
    execution.Run(operation);
  }
}

}  // namespace npukit::cuda::doubles::cudnn

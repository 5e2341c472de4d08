#include "core/drivers/codegen/tests/workloads.h"

#include <numeric>
#include <random>

namespace npukit::codegen {
namespace {

using vm::Access;
using vm::Numbers;
using vm::Value;

class TrialBuilder {
 public:
  TrialBuilder(const Workload& workload, bool has_memory, vm::Trial& trial)
      : workload_(workload), has_memory_(has_memory), trial_(trial), code_(trial.code) {}

  void Build() {
    const Access input = Buffer(workload_.dtype, InputStrides());
    if (workload_.is_pointwise()) {
      BuildPointwise(input);
    } else {
      BuildRows(code_.Load(input));
    }
  }

 private:
  int rank() const { return int(trial_.sizes.size()); }

  Numbers Strides(const Numbers& order, int64_t padding = 0) const {
    Numbers strides(rank());
    int64_t step = 1;
    for (auto d = order.rbegin(); d != order.rend(); ++d) {
      strides[*d] = step;
      step = step * trial_.sizes[*d] + (d == order.rbegin() ? padding : 0);
    }
    return strides;
  }
  static Numbers Range(int begin, int end) {
    Numbers numbers(end - begin);
    std::iota(numbers.begin(), numbers.end(), begin);
    return numbers;
  }
  Numbers DenseOver(int begin, int end) const { return Strides(Range(begin, end)); }
  Numbers InputStrides() const {
    return Strides(workload_.order.empty() ? Range(0, rank()) : workload_.order, workload_.padding);
  }

  // It holds whole numbers from `least` to `greatest`, and has `copies` times the elements that the strides reach.
  Access Buffer(vm::DType dtype, const Numbers& strides, int64_t least = -2, int64_t greatest = 2, int64_t copies = 1) {
    int64_t count = 1;
    for (int d = 0; d < rank(); ++d) {
      count += strides[d] * (trial_.sizes[d] - 1);
    }
    count *= copies;
    const Access access = trial_.AddBuffer(dtype, has_memory_ ? count : 0, strides);
    trial_.buffers.back().extent = count * vm::SizeOf(dtype);
    for (int64_t i = 0; has_memory_ && i < count; ++i) {
      const int64_t number = std::uniform_int_distribution(least, greatest)(random_);
      trial_.Set(access.buffer, i, vm::Cast({.i = number}, NPUKIT_INT64, dtype));
    }
    return access;
  }
  Access Result() { return Buffer(workload_.dtype, InputStrides()); }
  Access OfRow(vm::DType dtype) { return Buffer(dtype, DenseOver(0, int(trial_.parallel_rank))); }

  Value Scalar(int64_t number) {
    trial_.scalars.push_back({.i = number});
    return code_.Argument(int(trial_.scalars.size()) - 1, NPUKIT_INT64);
  }

  // A table with a slice for each index of the first dimension, reached through loaded indices.
  Access Indexed(vm::DType dtype) {
    const int64_t slices = trial_.sizes[0];
    const Value index = code_.Load(Buffer(NPUKIT_INT64, DenseOver(0, 1), 0, slices - 1));
    Access table = Buffer(dtype, DenseOver(1, rank()), -2, 2, slices);
    table.predicate = code_.CheckIndex(index, Scalar(slices), false);
    table.offset = index * Scalar(DenseOver(0, rank())[0]);
    return table;
  }

  void BuildPointwise(const Access& input) {
    const vm::DType dtype = workload_.dtype;
    const Value x = code_.Load(input);
    switch (workload_.op) {
      case Op::kCopy: return code_.Store(Buffer(dtype, DenseOver(0, rank())), x);
      case Op::kAddBias: {
        const Value bias = code_.Load(Buffer(dtype, DenseOver(rank() - 1, rank())));
        return code_.Store(Result(), x + bias);
      }
      case Op::kDouble: return code_.Store(input, x + x);
      case Op::kDropout: {
        const Value seed = Scalar(5);
        const Value offset = Scalar(8);
        const Value is_kept = code_.Philox(seed, offset, code_.Index(trial_.AddMap(InputStrides()), NPUKIT_ROW)) < 0;
        code_.Store(Buffer(NPUKIT_BOOL, InputStrides()), is_kept);
        return code_.Store(Result(), where(is_kept, x + x, 0));
      }
      case Op::kGather: {
        const Value picked = code_.Load(Indexed(dtype));
        return code_.Store(Result(), x + picked);
      }
      default: return code_.Atomic(NPUKIT_SUM, Indexed(dtype), x);
    }
  }

  void BuildRows(Value x) {
    const Numbers along_row = DenseOver(int(trial_.parallel_rank), rank());
    switch (workload_.op) {
      case Op::kScale: {
        const Value factor = code_.Load(OfRow(workload_.dtype));
        return code_.Store(Result(), x * factor);
      }
      case Op::kSum: return code_.Store(OfRow(x.type()), code_.Reduce(NPUKIT_SUM, x));
      case Op::kArgMax: {
        const Value index = code_.Index(trial_.AddMap(along_row), NPUKIT_ELEMENT);
        return code_.Store(OfRow(NPUKIT_INT64), code_.ArgReduce(NPUKIT_GREATEST, x, index));
      }
      case Op::kSoftmax: {
        const Value weight = exp(x - code_.Reduce(NPUKIT_GREATEST, x));
        return code_.Store(Result(), weight / code_.Reduce(NPUKIT_SUM, weight));
      }
      case Op::kNormalize: return BuildNormalization(x, along_row);
      case Op::kCumSum: return code_.Store(Result(), code_.Scan(NPUKIT_SUM, x));
      default: {
        const Value peak = code_.Scan(NPUKIT_GREATEST, code_.Scan(NPUKIT_SUM, x));
        return code_.Store(Result(), peak - code_.Reduce(NPUKIT_SUM, x));
      }
    }
  }

  void BuildNormalization(Value x, const Numbers& along_row) {
    const auto count = double(std::reduce(workload_.reduced.begin(), workload_.reduced.end(), 1L, std::multiplies()));
    const Value mean = code_.Reduce(NPUKIT_SUM, x) / count;
    const Value scale = 1.0 / sqrt(code_.Welford(x) / count + 1.0);
    const Value weight = code_.Load(Buffer(workload_.dtype, along_row));
    const Access running = OfRow(x.type());
    const Value old_mean = code_.Load(running);
    code_.Store(running, old_mean + mean);
    code_.Store(Result(), (x - mean) * scale * weight + old_mean);
  }

  const Workload& workload_;
  const bool has_memory_;
  vm::Trial& trial_;
  vm::Builder& code_;
  std::minstd_rand random_{1};
};

std::string List(const Numbers& numbers) {
  std::string text;
  for (const int64_t number : numbers) {
    text += (text.empty() ? "" : ", ") + std::to_string(number);
  }
  return "[" + text + "]";
}

}  // namespace

std::unique_ptr<vm::Trial> TrialOf(const Workload& workload, bool has_memory) {
  auto trial = std::make_unique<vm::Trial>(workload.parallel, workload.reduced);
  TrialBuilder(workload, has_memory, *trial).Build();
  return trial;
}

std::string Describe(const Workload& workload) {
  return "op " + std::to_string(int(workload.op)) + " of " + std::string(vm::kDTypes[workload.dtype].name) + ", rows " +
         List(workload.parallel) + ", elements " + List(workload.reduced) + ", order " + List(workload.order) +
         ", padding " + std::to_string(workload.padding);
}

}  // namespace npukit::codegen

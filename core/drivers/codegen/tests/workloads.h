// The programs of common operators, in any size and layout.
#pragma once

#include <memory>

#include "core/vm/trial.h"

namespace npukit::codegen {

enum class Op {
  // Pointwise
  kCopy,     // To a dense result. The others' results lie as their input does.
  kAddBias,  // Along the last dimension.
  kDouble,   // In place.
  kDropout,
  kGather,  // Each index of the first dimension picks another, and is checked.
  kScatterAdd,
  // With elements
  kScale,  // By a value of the row.
  kSum,
  kArgMax,
  kSoftmax,
  kNormalize,  // With a weight for each element, and a running mean that is updated in place.
  kCumSum,
  kCumMaxOfCumSum,  // Less the row's sum.
  kCount,
};

struct Workload {
  bool is_pointwise() const { return op < Op::kScale; }
  // Otherwise its results depend on the order of a sum, or on how exp rounds.
  bool is_exact() const { return op != Op::kSoftmax && op != Op::kNormalize; }

  Op op;
  vm::DType dtype;
  vm::Numbers parallel;
  vm::Numbers reduced{};
  vm::Numbers order{};  // The input's dimensions in memory, outermost first. By default they are in their own order.
  int64_t padding = 0;  // Elements after each run of the innermost one.
};

// Its inputs are small whole numbers. Without memory, it can be planned at any size, but not run.
std::unique_ptr<vm::Trial> TrialOf(const Workload& workload, bool has_memory);

std::string Describe(const Workload& workload);

}  // namespace npukit::codegen

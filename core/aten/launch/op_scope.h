#pragma once

#include "core/aten/device/bridge.h"

namespace npukit::aten {

// The op that this thread is serving, which each of its commands then carries. Ops call one another through torch's
// dispatcher, which has no argument for it.
class OpScope {
 public:
  explicit OpScope(runtime::Op op) : op_(op), outer_(std::exchange(innermost_, this)) {}
  // Part of an op that may not fall back may not either.
  explicit OpScope(runtime::Name& name) : OpScope({&name, !innermost_ || innermost_->op_.may_fall_back}) {}
  OpScope(const OpScope&) = delete;
  ~OpScope() { innermost_ = outer_; }

  static runtime::Op op() { return innermost_->op_; }
  static runtime::Name& current() { return *op().name; }

 private:
  static inline thread_local const OpScope* innermost_ = nullptr;
  const runtime::Op op_;
  const OpScope* const outer_;
};

// The operand of a launch that a tensor on `device` is.
npukit_buffer BufferOf(const at::TensorBase& tensor, const runtime::Device& device, uint32_t access);

// Honours torch.use_deterministic_algorithms.
void ReportNondeterministic();

}  // namespace npukit::aten

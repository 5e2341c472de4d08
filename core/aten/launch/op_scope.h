#pragma once

#include "core/aten/device/bridge.h"

namespace npukit::aten {

// The op that this thread is serving. Its launches bear its name.
class OpScope {
 public:
  explicit OpScope(runtime::Name& name) : outer_(std::exchange(current_, &name)) {}
  OpScope(const OpScope&) = delete;
  ~OpScope() { current_ = outer_; }

  static runtime::Name& current() { return *current_; }

 private:
  static inline thread_local runtime::Name* current_ = nullptr;
  runtime::Name* const outer_;
};

// The operand of a launch that a tensor on `device` is.
npukit_buffer BufferOf(const at::TensorBase& tensor, const runtime::Device& device, uint32_t access);

// Honours torch.use_deterministic_algorithms.
void ReportNondeterministic();

}  // namespace npukit::aten

// oneDNN, on our threads.
#pragma once

#include <oneapi/dnnl/dnnl.hpp>
#include <oneapi/dnnl/dnnl_threadpool.hpp>

#include "core/drivers/host/kernels/plan.h"

namespace npukit::host::onednn {

const dnnl::engine& Engine();
// Whether the CPU has these instructions, and ONEDNN_MAX_CPU_ISA does not rule them out.
bool Allows(dnnl::cpu_isa isa);
dnnl::memory::data_type TypeOf(DType dtype);

// Primitives that this thread makes from now on are for that many threads, and take their scratchpad from the caller.
dnnl::primitive_attr PlanFor(int threads);

// False for a failure, and for the reference code, which is slower than converting to float32.
bool IsFast(const dnnl::primitive_desc_base& description);

// A stream that runs on the pool or, given none, in the calling thread.
class Runner : dnnl::threadpool_interop::threadpool_iface {
 public:
  explicit Runner(Pool* pool);

  struct Argument {
    int role;
    const dnnl::memory::desc& layout;
    void* data;
  };
  void Run(const dnnl::primitive& primitive, std::initializer_list<Argument> arguments);

 private:
  int get_num_threads() const override { return pool_ ? pool_->threads() : 1; }
  bool get_in_parallel() const override { return in_parallel_; }
  void parallel_for(int count, const std::function<void(int, int)>& chunk) override;
  uint64_t get_flags() const override { return 0; }
  void wait() override {}

  static inline thread_local bool in_parallel_ = false;
  Pool* pool_;
  dnnl::stream stream_;
};

}  // namespace npukit::host::onednn

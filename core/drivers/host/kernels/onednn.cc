#include "core/drivers/host/kernels/onednn.h"

namespace npukit::host::onednn {

const dnnl::engine& Engine() {
  static const dnnl::engine* engine = [] {
    // The runtime keeps the plans. This cache only shares code among those with equal tiles.
    dnnl::set_primitive_cache_capacity(256);
    return new dnnl::engine(dnnl::engine::kind::cpu, 0);  // Never destroyed: a stream may be running at exit.
  }();
  return *engine;
}

bool Allows(dnnl::cpu_isa isa) { return (int(dnnl::get_effective_cpu_isa()) & int(isa)) == int(isa); }

dnnl::memory::data_type TypeOf(DType dtype) {
  using Type = dnnl::memory::data_type;
  switch (dtype) {
    case NPUKIT_UINT8: return Type::u8;
    case NPUKIT_INT8: return Type::s8;
    case NPUKIT_INT32: return Type::s32;
    case NPUKIT_FLOAT16: return Type::f16;
    case NPUKIT_BFLOAT16: return Type::bf16;
    default: return Type::f32;
  }
}

dnnl::primitive_attr PlanFor(int threads) {
  dnnl_threadpool_interop_set_max_concurrency(threads);
  dnnl::primitive_attr attributes;
  attributes.set_scratchpad_mode(dnnl::scratchpad_mode::user);
  attributes.set_fpmath_mode(dnnl::fpmath_mode::strict);
  attributes.set_deterministic(true);
  return attributes;
}

bool IsFast(const dnnl::primitive_desc_base& description) {
  return description && std::string_view(description.impl_info_str()).find("ref") == std::string_view::npos;
}

Runner::Runner(Pool* pool) : pool_(pool), stream_(dnnl::threadpool_interop::make_stream(Engine(), this)) {}

void Runner::Run(const dnnl::primitive& primitive, std::initializer_list<Argument> arguments) {
  std::unordered_map<int, dnnl::memory> memories;
  for (const auto& [role, layout, data] : arguments) {
    if (!layout.is_zero()) memories.try_emplace(role, layout, Engine(), data);
  }
  dnnl_threadpool_interop_set_max_concurrency(get_num_threads());
  primitive.execute(stream_, memories);
}

void Runner::parallel_for(int count, const std::function<void(int, int)>& chunk) {
  const auto run = [&](int64_t i) {
    in_parallel_ = true;
    chunk(i, count);
    in_parallel_ = false;
  };
  if (pool_) return pool_->Run(count, run);
  for (int i = 0; i < count; ++i) run(i);
}

}  // namespace npukit::host::onednn

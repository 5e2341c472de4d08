// All that differs between the C++ interfaces of the torch releases that npukit builds for, newest difference last.
// npukit/_torch_compat.py has the same for Python. Much of it is macros, so that it need not include what they name.
#pragma once

#include <torch/headeronly/version.h>

#define NPUKIT_TORCH_IS_AT_LEAST(major, minor) \
  (TORCH_VERSION_MAJOR * 100 + TORCH_VERSION_MINOR >= (major) * 100 + (minor))

#if NPUKIT_TORCH_IS_AT_LEAST(2, 12)
#include <ATen/core/GraphImplInterface.h>
#endif

namespace npukit::compat {

#if NPUKIT_TORCH_IS_AT_LEAST(2, 12)

// What torch.accelerator.Graph calls.
template <class Graph>
class AcceleratorGraph final : public at::GraphImplInterface {
 public:
  explicit AcceleratorGraph(const at::GraphImplArgs& /*arguments*/) {}

  void capture_begin(at::MempoolId_t pool, at::GraphCaptureMode /*mode*/) override { graph_.capture_begin(pool); }
  void capture_end() override { graph_.capture_end(); }
  void instantiate() override { graph_.captured(); }
  void replay() override { graph_.replay(); }
  void reset() override { graph_.reset(); }
  at::MempoolId_t pool() const override { return graph_.pool(); }
  void enable_debug_mode() override {}
  void debug_dump(const std::string& path) override { graph_.debug_dump(path); }

 private:
  Graph graph_;
};

// For the global namespace.
#define NPUKIT_REGISTER_GRAPH(Graph)                                \
  namespace at {                                                    \
  REGISTER_GRAPH_IMPL(NPU, npukit::compat::AcceleratorGraph<Graph>) \
  }
// NOLINTNEXTLINE(bugprone-macro-parentheses): it is the name of a header.
#define NPUKIT_PROFILER_HOOK_HEADER <torch/csrc/profiler/standalone/privateuse1_profiler.h>
#define NPUKIT_REGISTER_PROFILER(Profiler) REGISTER_PRIVATEUSE1_PROFILER(Profiler)

#else

// There is no torch.accelerator.Graph, and a profiler goes to Kineto directly.
#define NPUKIT_REGISTER_GRAPH(Graph)
#define NPUKIT_PROFILER_HOOK_HEADER <libkineto.h>
#define NPUKIT_REGISTER_PROFILER(Profiler)                                                 \
  const bool is_profiler_registered = [] {                                                 \
    libkineto::api().registerProfilerFactory([] { return std::make_unique<Profiler>(); }); \
    return true;                                                                           \
  }()

#endif

// The last parameters of set_output_* and of ProcessGroup::splitGroup, and a class that was renamed.
#if NPUKIT_TORCH_IS_AT_LEAST(2, 13)
#define NPUKIT_DIM_NAMES_PARAMETER
#define NPUKIT_DIM_NAMES_ARGUMENT
#define NPUKIT_SPLIT_DEVICES_PARAMETER , const std::optional<std::vector<c10::Device>>&
#define NPUKIT_PREMUL_SUM_SUPPLEMENT c10d::PreMulSumSupplement
#else
#define NPUKIT_DIM_NAMES_PARAMETER , [[maybe_unused]] at::DimnameList dim_names
#define NPUKIT_DIM_NAMES_ARGUMENT , dim_names
#define NPUKIT_SPLIT_DEVICES_PARAMETER
#define NPUKIT_PREMUL_SUM_SUPPLEMENT c10d::NCCLPreMulSumSupplement
#endif

// For a virtual function that older releases lack, and so never call.
#if NPUKIT_TORCH_IS_AT_LEAST(2, 14)
#define NPUKIT_OVERRIDE_SINCE_2_14 override
#else
#define NPUKIT_OVERRIDE_SINCE_2_14
#endif

// Older releases refuse bicubic sampling of a volume.
#if NPUKIT_TORCH_IS_AT_LEAST(2, 15)
#define NPUKIT_CHECK_GRID_SAMPLER_3D(input, grid, mode) at::native::check_grid_sampler_3d(input, grid)
#else
#define NPUKIT_CHECK_GRID_SAMPLER_3D(input, grid, mode) at::native::check_grid_sampler_3d(input, grid, mode)
#endif

#if NPUKIT_TORCH_IS_AT_LEAST(2, 16)
#define NPUKIT_OVERRIDE_SINCE_2_16 override
#else
#define NPUKIT_OVERRIDE_SINCE_2_16
#endif

}  // namespace npukit::compat

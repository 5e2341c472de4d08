#include "core/drivers/cuda/dnn/engine.h"

#include <algorithm>

namespace npukit::cuda::dnn {
namespace {

using Notes = std::vector<cudnnBackendNumericalNote_t>;

// Newer versions of cuDNN may have more kinds than the headers.
constexpr int64_t kMostNotes = 64;
// An engine further down the list can be many times as slow.
constexpr size_t kFastSuggestions = 5;

Notes NotesOf(const Descriptor& configuration) {
  const auto engines = configuration.GetDescriptors(CUDNN_ATTR_ENGINECFG_ENGINE, CUDNN_BACKEND_ENGINE_DESCRIPTOR, 1);
  DeclineUnless(!engines.empty(), "cuDNN offered a configuration without an engine");
  return engines[0].Get<cudnnBackendNumericalNote_t>(CUDNN_ATTR_ENGINE_NUMERICAL_NOTE, kMostNotes);
}

class Engine {
 public:
  Engine(const Device& device, Graph graph, const EngineRules& rules) : graph_(std::move(graph)) {
    const LockedHandle handle(device, nullptr);
    Descriptor operations(CUDNN_BACKEND_OPERATIONGRAPH_DESCRIPTOR);
    operations.Set(CUDNN_ATTR_OPERATIONGRAPH_OPS, graph_.operations());
    operations.Set(CUDNN_ATTR_OPERATIONGRAPH_HANDLE, handle.get());
    const cudnnBackendDescriptor_t finalized = graph_.Keep(std::move(operations));

    if (rules.prefers_determinism && ChooseDeterministic(handle, finalized, rules)) {
      return;
    }
    if (!Choose(handle, finalized, rules)) {
      throw Failure(NPUKIT_DECLINED, refusal_);
    }
  }

  void Run(Stream& stream, const npukit_kernel_launch& launch, const View& workspace) const {
    std::vector<void*> pointers;
    pointers.reserve(graph_.bindings().size());
    for (const Graph::Binding& binding : graph_.bindings()) {
      // cuDNN reads a constant on the host.
      pointers.push_back(binding.view ? PointerOf(stream.device, binding.view->BufferIn(launch))
                                      : const_cast<float*>(&binding.constant));
    }
    void* scratch = workspace_size > 0 ? PointerOf(stream.device, workspace.BufferIn(launch)) : nullptr;
    stream.Submit(launch.id, [this, device = &stream.device, pointers = std::move(pointers), scratch](CUstream target) {
      try {
        Execute(LockedHandle(*device, target), pointers, scratch);
      } catch (const Failure& failure) {
        // It is too late to decline.
        throw Failure(failure.code == NPUKIT_DECLINED ? NPUKIT_INVALID : failure.code, failure.what());
      }
    });
  }

  uint64_t workspace_size = 0;
  bool is_nondeterministic = false;

 private:
  bool ChooseDeterministic(const LockedHandle& handle, cudnnBackendDescriptor_t operations, EngineRules rules) {
    rules.refused.push_back(CUDNN_NUMERICAL_NOTE_NONDETERMINISTIC);
    std::vector<Descriptor> suggestions = Suggestions(operations, CUDNN_HEUR_MODE_A);
    for (size_t i = 0; i < std::min(suggestions.size(), kFastSuggestions); ++i) {
      if (Try(handle, std::move(suggestions[i]), rules)) {
        return true;
      }
    }
    return false;
  }

  bool Choose(const LockedHandle& handle, cudnnBackendDescriptor_t operations, const EngineRules& rules) {
    for (const cudnnBackendHeurMode_t mode : {CUDNN_HEUR_MODE_A, CUDNN_HEUR_MODE_FALLBACK}) {
      for (Descriptor& configuration : Suggestions(operations, mode)) {
        if (Try(handle, std::move(configuration), rules)) {
          return true;
        }
      }
    }
    return false;
  }

  std::vector<Descriptor> Suggestions(cudnnBackendDescriptor_t operations, cudnnBackendHeurMode_t mode) try {
    Descriptor heuristics(CUDNN_BACKEND_ENGINEHEUR_DESCRIPTOR);
    heuristics.Set(CUDNN_ATTR_ENGINEHEUR_OPERATION_GRAPH, operations);
    heuristics.Set(CUDNN_ATTR_ENGINEHEUR_MODE, mode);
    heuristics.Finalize();
    return heuristics.GetDescriptors(CUDNN_ATTR_ENGINEHEUR_RESULTS, CUDNN_BACKEND_ENGINECFG_DESCRIPTOR,
                                     heuristics.CountDescriptors(CUDNN_ATTR_ENGINEHEUR_RESULTS));
  } catch (const Failure& failure) {
    NoteRefusal(failure);
    return {};
  }

  bool Try(const LockedHandle& handle, Descriptor configuration, const EngineRules& rules) try {
    const Notes notes = NotesOf(configuration);
    if (std::ranges::find_first_of(notes, rules.refused) != notes.end()) {
      return false;
    }
    // This is where an engine compiles its kernels, and may still refuse.
    Descriptor plan(CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR);
    plan.Set(CUDNN_ATTR_EXECUTION_PLAN_ENGINE_CONFIG, configuration.get());
    plan.Set(CUDNN_ATTR_EXECUTION_PLAN_HANDLE, handle.get());
    plan.Finalize();
    workspace_size = plan.Get<int64_t>(CUDNN_ATTR_EXECUTION_PLAN_WORKSPACE_SIZE, 1).at(0);
    if (workspace_size > rules.largest_workspace) {
      return false;
    }
    is_nondeterministic = std::ranges::count(notes, CUDNN_NUMERICAL_NOTE_NONDETERMINISTIC) > 0;
    configuration_ = std::move(configuration);
    plan_ = std::move(plan);
    return true;
  } catch (const Failure& failure) {
    NoteRefusal(failure);
    return false;
  }

  void NoteRefusal(const Failure& failure) {
    if (failure.code != NPUKIT_DECLINED) {
      throw failure;
    }
    refusal_ = failure.what();
  }

  void Execute(const LockedHandle& handle, std::span<void* const> pointers, void* workspace) const {
    std::vector<int64_t> numbers;
    numbers.reserve(pointers.size());
    for (const Graph::Binding& binding : graph_.bindings()) {
      numbers.push_back(binding.number);
    }
    Descriptor pack(CUDNN_BACKEND_VARIANT_PACK_DESCRIPTOR);
    pack.Set(CUDNN_ATTR_VARIANT_PACK_UNIQUE_IDS, numbers);
    pack.SetPointers(CUDNN_ATTR_VARIANT_PACK_DATA_POINTERS, pointers);
    pack.SetPointers(CUDNN_ATTR_VARIANT_PACK_WORKSPACE, {&workspace, 1});
    pack.Finalize();
    CheckCudnn(LoadedCudnn().BackendExecute(handle.get(), plan_->get(), pack.get()), "launch its kernels");
  }

  Graph graph_;
  std::optional<Descriptor> configuration_;
  std::optional<Descriptor> plan_;
  std::string refusal_ = "cuDNN has no suitable engine for these operands";
};

}  // namespace

void AddGraph(Sequence& sequence, Graph graph, const EngineRules& rules) {
  const auto engine = std::make_shared<const Engine>(sequence.device, std::move(graph), rules);
  const View workspace = sequence.Reserve(NPUKIT_UINT8, {int64_t(engine->workspace_size)});
  sequence.is_nondeterministic = sequence.is_nondeterministic || engine->is_nondeterministic;
  sequence.Add([=](Stream& stream, const npukit_kernel_launch& launch) { engine->Run(stream, launch, workspace); });
}

}  // namespace npukit::cuda::dnn

#include "core/drivers/cuda/graph.h"

#include <algorithm>
#include <utility>

#include "core/drivers/cuda/capture.h"

namespace npukit::cuda {
namespace {

// In a row. A graph that is built for each replay is slower than its commands.
constexpr int kMostRebuilds = 4;

// These give `node` the parameters of `model`, which is in another graph, or else return false.

bool UpdateKernel(CUgraphExec executable, CUgraphNode node, CUgraphNode model) {
  CUDA_KERNEL_NODE_PARAMS old_parameters{};
  CUDA_KERNEL_NODE_PARAMS parameters{};
  if (cu.GraphKernelNodeGetParams(node, &old_parameters) != CUDA_SUCCESS ||
      cu.GraphKernelNodeGetParams(model, &parameters) != CUDA_SUCCESS) {
    return false;
  }
  // A node keeps its launch attributes, which may not suit another kernel.
  return parameters.func == old_parameters.func && parameters.kern == old_parameters.kern &&
         cu.GraphExecKernelNodeSetParams(executable, node, &parameters) == CUDA_SUCCESS;
}

bool UpdateNode(CUgraphExec executable, CUgraphNode node, CUgraphNode model, CUcontext context) {
  CUgraphNodeType type{};
  CUgraphNodeType model_type{};
  if (cu.GraphNodeGetType(node, &type) != CUDA_SUCCESS || cu.GraphNodeGetType(model, &model_type) != CUDA_SUCCESS ||
      type != model_type) {
    return false;
  }
  switch (type) {
    case CU_GRAPH_NODE_TYPE_KERNEL: return UpdateKernel(executable, node, model);
    case CU_GRAPH_NODE_TYPE_MEMCPY: {
      // A source on the host may belong to the model's graph, which is about to go.
      CUDA_MEMCPY3D parameters{};
      return cu.GraphMemcpyNodeGetParams(model, &parameters) == CUDA_SUCCESS &&
             parameters.srcMemoryType != CU_MEMORYTYPE_HOST &&
             cu.GraphExecMemcpyNodeSetParams(executable, node, &parameters, context) == CUDA_SUCCESS;
    }
    case CU_GRAPH_NODE_TYPE_MEMSET: {
      CUDA_MEMSET_NODE_PARAMS parameters{};
      return cu.GraphMemsetNodeGetParams(model, &parameters) == CUDA_SUCCESS &&
             cu.GraphExecMemsetNodeSetParams(executable, node, &parameters, context) == CUDA_SUCCESS;
    }
    default: return type == CU_GRAPH_NODE_TYPE_EMPTY;
  }
}

}  // namespace

// CUDA runs one launch of it at a time, so its kernels can keep the scratch memory and fault record of `stream`.
struct Graph::Instance {
  Instance(Activity& activity, Submitter submit, Commands commands)
      : stream(activity.device, activity.faults, 0),
        capture(stream, commands.size(), [&](size_t place) { submit(stream, commands[place]); }) {
    Check(cu.GraphInstantiateWithFlags(&executable, capture.graph(), 0), "instantiate a graph");
  }
  ~Instance() { cu.GraphExecDestroy(executable); }

  Stream stream;
  const Capture capture;
  CUgraphExec executable = nullptr;
  std::atomic<int> unissued_launches = 0;  // Those in backlogs.
};

Graph::Graph(Activity& activity, Submitter submit, Commands commands)
    : activity_(activity), submit_(submit), command_count_(commands.size()), instance_(Build(commands)) {}

Graph::~Graph() { activity_.Retire(std::move(instance_)); }

void Graph::Update(const npukit_command* commands, std::span<const uint32_t> changed) {
  if (std::ranges::any_of(changed, [&](uint32_t place) { return place >= command_count_; })) {
    throw Failure(NPUKIT_INVALID, "an update names a command past the graph's " + std::to_string(command_count_));
  }
  // CUDA keeps the old parameters only for the launches that it has been given.
  const bool is_held_back = instance_->unissued_launches > 0;
  if (!is_held_back && UpdateInPlace(commands, changed)) {
    rebuilds_ = 0;
    return;
  }
  rebuilds_ += is_held_back ? 0 : 1;  // That will pass.
  DeclineUnless(rebuilds_ <= kMostRebuilds, "CUDA cannot update this graph in place");
  activity_.Retire(std::exchange(instance_, Build({commands, command_count_})));
}

void Graph::Launch(Stream& stream) {
  if (&stream.device != &activity_.device) {
    throw Failure(NPUKIT_INVALID, "a graph was launched on another device than its own");
  }
  ++instance_->unissued_launches;
  stream.Submit(0, [instance = instance_.get()](CUstream handle) {
    const CUresult result = cu.GraphLaunch(instance->executable, handle);
    --instance->unissued_launches;
    Check(result, "launch a graph");
  });
}

std::shared_ptr<Graph::Instance> Graph::Build(Commands commands) const {
  const ContextScope scope(activity_.device);
  return std::make_shared<Instance>(activity_, submit_, commands);
}

bool Graph::UpdateInPlace(const npukit_command* commands, std::span<const uint32_t> changed) {
  Instance& instance = *instance_;
  if (!instance.capture.knows_parts()) {
    return false;
  }
  const ContextScope scope(activity_.device);
  const Capture models(instance.stream, changed.size(),
                       [&](size_t part) { submit_(instance.stream, commands[changed[part]]); });
  if (!models.knows_parts()) {
    return false;
  }
  const auto update = [&](CUgraphNode node, CUgraphNode model) {
    return UpdateNode(instance.executable, node, model, activity_.device.context());
  };
  for (size_t part = 0; part < changed.size(); ++part) {
    const std::span<const CUgraphNode> nodes = instance.capture.NodesOf(changed[part]);
    const std::span<const CUgraphNode> model_nodes = models.NodesOf(part);
    if (nodes.size() != model_nodes.size()) {
      return false;
    }
    for (size_t i = 0; i < nodes.size(); ++i) {
      if (!update(nodes[i], model_nodes[i])) {
        return false;
      }
    }
  }
  return true;
}

}  // namespace npukit::cuda

#include "core/drivers/cuda/tests/doubles/libcuda/graphs.h"

#include <algorithm>
#include <cstring>
#include <utility>

#include "core/drivers/cuda/tests/doubles/libcuda/memory.h"

using namespace npukit::cuda::doubles;

struct CUgraphNode_st {
  Node node;
};

struct CUgraph_st {
  std::vector<CUgraphNode> nodes;
};

struct CUgraphExec_st {
  CUcontext context;
  std::vector<CUgraphNode> originals;
  std::vector<Node> nodes;
  std::shared_ptr<Marker> last_launch;
};

namespace npukit::cuda::doubles {
namespace {

auto& strict_captures = *new std::set<CUstream>;

void Run(const KernelLaunch& launch) { launch.Run(); }

void Run(const CUDA_MEMCPY3D& copy) {
  std::memcpy(reinterpret_cast<void*>(copy.dstDevice), reinterpret_cast<void*>(copy.srcDevice), copy.WidthInBytes);
}

void Run(const CUDA_MEMSET_NODE_PARAMS& fill) {
  if (fill.elementSize == 1) {
    std::fill_n(reinterpret_cast<uint8_t*>(fill.dst), fill.width, fill.value);
  } else if (fill.elementSize == 2) {
    std::fill_n(reinterpret_cast<uint16_t*>(fill.dst), fill.width, fill.value);
  } else {
    std::fill_n(reinterpret_cast<uint32_t*>(fill.dst), fill.width, fill.value);
  }
}

void RunNode(const Node& node) {
  std::visit([](const auto& kind) { Run(kind); }, node);
}

template <class Kind>
const Kind& NodeAs(CUgraphNode handle) {
  const Kind* kind = std::get_if<Kind>(&Handles<CUgraphNode_st>::Get(handle).node);
  Require(kind, CUDA_ERROR_INVALID_VALUE, "the node is of another type");
  return *kind;
}

template <class Kind>
void Replace(CUgraphExec handle, CUgraphNode original, const Kind& kind) {
  CUgraphExec_st& executable = Handles<CUgraphExec_st>::Get(handle);
  NodeAs<Kind>(original);
  const auto found = std::ranges::find(executable.originals, original);
  Require(found != executable.originals.end(), CUDA_ERROR_INVALID_VALUE, "the node is of another graph");
  executable.nodes[found - executable.originals.begin()] = kind;
}

void DestroyGraph(CUgraph graph) {
  for (CUgraphNode node : Handles<CUgraph_st>::Get(graph).nodes) {
    Handles<CUgraphNode_st>::Destroy(node);
  }
  Handles<CUgraph_st>::Destroy(graph);
}

}  // namespace

void Submit(CUstream handle, Node node) {
  CUstream_st& stream = StreamOf(handle);
  if (!stream.capture) {
    Push(stream, {.work = [node = std::move(node)] { RunNode(node); }});
    return;
  }
  Require(!stream.is_capture_ruined, CUDA_ERROR_STREAM_CAPTURE_INVALIDATED);
  stream.capture->nodes.push_back(Handles<CUgraphNode_st>::Add(new CUgraphNode_st{std::move(node)}));
}

void RefuseUnsafeCall() {
  for (CUstream stream : strict_captures) {
    RefuseCapture(*stream);
  }
}

}  // namespace npukit::cuda::doubles

CUresult cuStreamBeginCapture(CUstream handle, CUstreamCaptureMode mode) {
  return Call(__func__, [&] {
    CUstream_st& stream = StreamOf(handle);
    Require(&stream == handle, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED, "the default stream cannot capture");
    Require(!stream.capture, CUDA_ERROR_ILLEGAL_STATE, "the stream is capturing already");
    stream.capture = Handles<CUgraph_st>::Add(new CUgraph_st);
    if (mode != CU_STREAM_CAPTURE_MODE_RELAXED) {
      strict_captures.insert(handle);
    }
  });
}

CUresult cuStreamEndCapture(CUstream handle, CUgraph* graph) {
  return Call(__func__, [&] {
    CUstream_st& stream = StreamOf(handle);
    Require(stream.capture, CUDA_ERROR_ILLEGAL_STATE, "the stream is not capturing");
    strict_captures.erase(handle);
    *graph = std::exchange(stream.capture, nullptr);
    if (std::exchange(stream.is_capture_ruined, false)) {
      DestroyGraph(std::exchange(*graph, nullptr));
      throw Refusal(CUDA_ERROR_STREAM_CAPTURE_INVALIDATED);
    }
  });
}

CUresult cuStreamGetCaptureInfo(CUstream handle, CUstreamCaptureStatus* status, cuuint64_t*, CUgraph* graph,
                                const CUgraphNode** last_nodes, size_t* last_count) {
  return Call(__func__, [&] {
    const CUstream_st& stream = StreamOf(handle);
    if (!stream.capture || stream.is_capture_ruined) {
      *status = stream.capture ? CU_STREAM_CAPTURE_STATUS_INVALIDATED : CU_STREAM_CAPTURE_STATUS_NONE;
      return;
    }
    const std::vector<CUgraphNode>& nodes = stream.capture->nodes;
    *status = CU_STREAM_CAPTURE_STATUS_ACTIVE;
    *graph = stream.capture;
    *last_nodes = nodes.empty() ? nullptr : &nodes.back();
    *last_count = nodes.empty() ? 0 : 1;
  });
}

CUresult cuGraphDestroy(CUgraph graph) {
  return Call(__func__, [&] { DestroyGraph(graph); });
}

CUresult cuGraphGetNodes(CUgraph graph, CUgraphNode* nodes, size_t* count) {
  return Call(__func__, [&] {
    const std::vector<CUgraphNode>& all = Handles<CUgraph_st>::Get(graph).nodes;
    *count = nodes ? std::min(*count, all.size()) : all.size();
    if (nodes) {
      std::copy_n(all.begin(), *count, nodes);
    }
  });
}

CUresult cuGraphNodeGetType(CUgraphNode node, CUgraphNodeType* type) {
  return Call(__func__, [&] { *type = CUgraphNodeType(Handles<CUgraphNode_st>::Get(node).node.index()); });
}

CUresult cuGraphKernelNodeGetParams(CUgraphNode node, CUDA_KERNEL_NODE_PARAMS* parameters) {
  return Call(__func__, [&] { *parameters = NodeAs<KernelLaunch>(node).parameters(); });
}

CUresult cuGraphMemcpyNodeGetParams(CUgraphNode node, CUDA_MEMCPY3D* parameters) {
  return Call(__func__, [&] { *parameters = NodeAs<CUDA_MEMCPY3D>(node); });
}

CUresult cuGraphMemsetNodeGetParams(CUgraphNode node, CUDA_MEMSET_NODE_PARAMS* parameters) {
  return Call(__func__, [&] { *parameters = NodeAs<CUDA_MEMSET_NODE_PARAMS>(node); });
}

CUresult cuGraphInstantiateWithFlags(CUgraphExec* executable, CUgraph graph, unsigned long long) {
  return Call(__func__, [&] {
    *executable = Handles<CUgraphExec_st>::Add(
        new CUgraphExec_st{CurrentContext(), Handles<CUgraph_st>::Get(graph).nodes, {}, {}});
    for (CUgraphNode original : graph->nodes) {
      (*executable)->nodes.push_back(original->node);
    }
  });
}

CUresult cuGraphExecDestroy(CUgraphExec executable) {
  return Call(__func__, [&] { Handles<CUgraphExec_st>::Destroy(executable); });
}

CUresult cuGraphExecKernelNodeSetParams(CUgraphExec executable, CUgraphNode node,
                                        const CUDA_KERNEL_NODE_PARAMS* parameters) {
  return Call(__func__, [&] { Replace(executable, node, KernelLaunch(*parameters)); });
}

CUresult cuGraphExecMemcpyNodeSetParams(CUgraphExec executable, CUgraphNode node, const CUDA_MEMCPY3D* copy,
                                        CUcontext context) {
  return Call(__func__, [&] {
    Require(OwnerOf(copy->dstDevice, copy->WidthInBytes) == context &&
                OwnerOf(copy->srcDevice, copy->WidthInBytes) == context,
            CUDA_ERROR_INVALID_VALUE, "the memory is not the context's");
    Replace(executable, node, *copy);
  });
}

CUresult cuGraphExecMemsetNodeSetParams(CUgraphExec executable, CUgraphNode node, const CUDA_MEMSET_NODE_PARAMS* fill,
                                        CUcontext context) {
  return Call(__func__, [&] {
    Require(OwnerOf(fill->dst, fill->width * fill->elementSize) == context, CUDA_ERROR_INVALID_VALUE,
            "the memory is not the context's");
    Replace(executable, node, *fill);
  });
}

// A launch comes after the earlier ones of the same graph, on any stream.
CUresult cuGraphLaunch(CUgraphExec handle, CUstream stream_handle) {
  return Call(__func__, [&] {
    CUgraphExec_st& executable = Handles<CUgraphExec_st>::Get(handle);
    CUstream_st& stream = StreamOf(stream_handle);
    Require(executable.context == stream.context, CUDA_ERROR_INVALID_VALUE, "the graph is of another context");
    RefuseCapture(stream);
    const auto end = std::make_shared<Marker>();
    Push(stream, {.work = [nodes = executable.nodes] { std::ranges::for_each(nodes, RunNode); },
                  .waits_for = std::exchange(executable.last_launch, end),
                  .passes = end});
  });
}

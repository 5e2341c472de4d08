#include "core/drivers/cuda/capture.h"

#include <algorithm>

namespace npukit::cuda {

Capture::Capture(Stream& stream, size_t part_count, const std::function<void(size_t)>& submit) {
  const Stream::Turn turn(stream);
  // The other modes forbid allocating memory, which a library or another thread may have to do.
  Check(cu.StreamBeginCapture(stream.handle(), CU_STREAM_CAPTURE_MODE_RELAXED), "begin a capture");
  std::exception_ptr failure;
  try {
    for (size_t part = 0; part < part_count; ++part) {
      submit(part);
      ends_.push_back(FindEnd(stream.handle()));
    }
  } catch (...) {
    failure = std::current_exception();
  }
  CUgraph graph = nullptr;
  const CUresult result = cu.StreamEndCapture(stream.handle(), &graph);
  if (graph) {
    graph_.reset(graph, cu.GraphDestroy);
  }
  DeclineUnless(result != CUDA_ERROR_STREAM_CAPTURE_INVALIDATED && result != CUDA_ERROR_STREAM_CAPTURE_UNJOINED,
                "CUDA cannot capture this work");
  if (failure) {
    std::rethrow_exception(failure);
  }
  Check(result, "end a capture");
  ListNodes();
}

std::span<const CUgraphNode> Capture::NodesOf(size_t part) const {
  const size_t first = part == 0 ? 0 : ends_[part - 1].node_count;
  return std::span(nodes_).subspan(first, ends_[part].node_count - first);
}

// A failure leaves it without last nodes, which only costs updates in place.
Capture::PartEnd Capture::FindEnd(CUstream stream) {
  CUstreamCaptureStatus status = CU_STREAM_CAPTURE_STATUS_NONE;
  CUgraph graph = nullptr;
  const CUgraphNode* last_nodes = nullptr;
  size_t last_count = 0;
  PartEnd end;
  if (cu.StreamGetCaptureInfo(stream, &status, nullptr, &graph, &last_nodes, &last_count) != CUDA_SUCCESS ||
      status != CU_STREAM_CAPTURE_STATUS_ACTIVE) {
    return end;
  }
  end.last_nodes.assign(last_nodes, last_nodes + last_count);
  if (cu.GraphGetNodes(graph, nullptr, &end.node_count) != CUDA_SUCCESS) {
    return {};
  }
  return end;
}

void Capture::ListNodes() {
  size_t count = 0;
  Check(cu.GraphGetNodes(graph(), nullptr, &count), "count the nodes of a graph");
  if (count == 0) {
    return;
  }
  nodes_.resize(count);
  Check(cu.GraphGetNodes(graph(), nodes_.data(), &count), "list the nodes of a graph");
  knows_parts_ = std::ranges::all_of(ends_, [&](const PartEnd& end) {
    return end.node_count > 0 && end.node_count <= count &&
           std::ranges::find(end.last_nodes, nodes_[end.node_count - 1]) != end.last_nodes.end();
  });
}

}  // namespace npukit::cuda

#pragma once

#include <vector>

#include "core/drivers/cuda/stream.h"

namespace npukit::cuda {

// A CUgraph that stream capture has made, and the nodes that each part of the work became.
class Capture {
 public:
  // Captures `submit(0)` up to `submit(part_count - 1)`, which queue work on `stream`. Declines what CUDA refuses.
  Capture(Stream& stream, size_t part_count, const std::function<void(size_t)>& submit);

  CUgraph graph() const { return graph_.get(); }
  // False if CUDA does not list nodes in the order of their capture, which it does not promise.
  bool knows_parts() const { return knows_parts_; }
  std::span<const CUgraphNode> NodesOf(size_t part) const;

 private:
  struct PartEnd {
    size_t node_count = 0;
    std::vector<CUgraphNode> last_nodes;
  };

  static PartEnd FindEnd(CUstream stream);
  void ListNodes();

  std::shared_ptr<CUgraph_st> graph_;
  std::vector<PartEnd> ends_;
  std::vector<CUgraphNode> nodes_;
  bool knows_parts_ = false;
};

}  // namespace npukit::cuda

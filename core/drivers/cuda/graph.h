#pragma once

#include "core/drivers/cuda/activity.h"

namespace npukit::cuda {

// A CUDA graph, made by capturing commands on a stream of its own.
class Graph {
 public:
  using Commands = std::span<const npukit_command>;
  // Queues a command as if it stood alone.
  using Submitter = void (*)(Stream& stream, const npukit_command& command);

  // Declines commands that CUDA cannot capture.
  Graph(Activity& activity, Submitter submit, Commands commands);
  Graph(const Graph&) = delete;
  Graph& operator=(const Graph&) = delete;
  ~Graph();

  // Captures only the commands that have changed, and gives their parameters to the nodes that stand for them. Where
  // that is not possible, it builds the graph again, or declines if that keeps happening.
  void Update(const npukit_command* commands, std::span<const uint32_t> changed);
  void Launch(Stream& stream);

 private:
  struct Instance;

  std::shared_ptr<Instance> Build(Commands commands) const;
  bool UpdateInPlace(const npukit_command* commands, std::span<const uint32_t> changed);

  Activity& activity_;
  const Submitter submit_;
  const size_t command_count_;
  std::shared_ptr<Instance> instance_;
  int rebuilds_ = 0;  // Since the last update in place.
};

}  // namespace npukit::cuda

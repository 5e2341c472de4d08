#pragma once

#include <deque>

#include "core/runtime/graph/recorded_command.h"

namespace npukit::runtime {

// Consecutive commands of a graph. If the driver can make one launch of them, they are replayed as that.
class Stretch {
 public:
  // Divides the commands where the driver's graphs must end, as at a copy to the host. They outlive the stretches.
  static std::vector<Stretch> Divide(const Device& device, std::deque<RecordedCommand>& commands);

  void Replay(Stream& stream);

 private:
  void Describe();
  // False if the driver declined.
  bool BringUpToDate(const Device& device);

  std::vector<RecordedCommand*> commands_;
  bool may_be_graph_ = false;
  std::shared_ptr<npukit_graph> graph_;

  // What the driver is given. They point into the commands, and so follow their changes.
  std::vector<npukit_kernel_launch> arguments_;
  std::vector<npukit_command> descriptions_;
  double cost_ = 0;
  std::vector<std::pair<Name*, int64_t>> launch_counts_;
};

}  // namespace npukit::runtime

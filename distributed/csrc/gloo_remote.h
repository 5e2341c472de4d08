// Reaches other hosts through Gloo's send and recv.
//
// Gloo has no abort, and no wait that may end early without harm. Its other calls make up for that:
// - A wait that times out closes all of its interface's connections.
// - A closed connection fails the operations that have not begun. One that is under way is never told.
// - Work::abort() only makes the current or the next wait return false, and the operation goes on.
// - Once a work is destroyed, Gloo leaves its memory alone.
#pragma once

#include <array>
#include <map>
#include <torch/csrc/distributed/c10d/Backend.hpp>

#include "distributed/csrc/remote.h"
#include "distributed/csrc/worker.h"

namespace npukit::distributed {

class GlooRemote final : public Remote {
 public:
  using Operation = c10::intrusive_ptr<c10d::Work>;

  // Gloo divides tags among `interface_count` sets of connections. `peers` are the ranks on other hosts.
  GlooRemote(c10::intrusive_ptr<c10d::Backend> gloo, int interface_count, const std::vector<int>& peers);

  Progress Start(const Transfer& transfer, Lane lane) override;
  bool IsGone(int peer) override;
  std::string LastWords(int peer) const override;
  void Close(const std::string& reason) override;

  // For a send or recv that the caller has started.
  Progress Follow(Operation operation);

  const c10::intrusive_ptr<c10d::Backend> gloo;

 private:
  class Alarm;
  using Reason = std::array<char, kLongestReason>;

  // Two receives that stay posted. The first takes the peer's last words, and the second fails when it is gone.
  struct Watch {
    Reason last_words{}, unused{};
    Operation words, end;  // `end` is null once the peer is gone.
  };

  Operation Post(const Transfer& transfer, int tag);
  void SendLastWords(const std::string& reason);

  const int interface_count_;
  const std::shared_ptr<Alarm> alarm_;
  std::mutex mutex_;  // Guards each watch's `end`.
  std::map<int, Watch> watches_;
};

}  // namespace npukit::distributed

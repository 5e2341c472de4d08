#pragma once

#include <vector>

#include "core/runtime/device/stream.h"

namespace npukit::runtime {

// A copy of a command that owns all that it points to, so that it can be submitted again.
class RecordedCommand {
 public:
  // Throws for a command that cannot be repeated. `stream` is being captured.
  RecordedCommand(const Stream& stream, const Command& command);
  RecordedCommand(const RecordedCommand&) = delete;

  // Takes the seeds and offsets that its sources have now.
  void Reseed();
  // It calls Reseed.
  void Replay(Stream& stream);

  const Command& command() const { return command_; }
  // For later replays too.
  void Move(size_t buffer, npukit_allocation* allocation, uint64_t offset);

  // Whether a driver's graph may hold other buffers or scalars for it.
  bool has_changed = false;

 private:
  void Keep(const Stream& stream, Action& action);

  std::vector<npukit_buffer> buffers_;
  std::vector<npukit_scalar> scalars_;
  std::vector<RandomTag> random_tags_;
  std::vector<int64_t> sizes_;
  std::vector<int64_t> maps_;
  std::shared_ptr<const void> prepared_;  // Its binding, or else its program or plan.
  std::shared_ptr<void> pinned_;          // The host's side of a copy.
  Command command_;                       // It points to the members above.
};

}  // namespace npukit::runtime

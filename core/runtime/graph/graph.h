// Work that is captured once, and submitted again and again.
//
// Commands are kept in the order in which the host gave them. That respects every wait between the captured streams,
// so one stream replays them all.
#pragma once

#include <deque>
#include <map>
#include <set>

#include "core/runtime/graph/stretch.h"
#include "core/runtime/memory/block.h"

namespace npukit::runtime {

class NPUKIT_API Graph : public CommandRecorder {
 public:
  // Begins to capture the stream. Its tensors come from `pool`, which only captures allocate from.
  Graph(Stream& stream, uint64_t pool);
  Graph(const Graph&) = delete;
  virtual ~Graph();

  static uint64_t NewPool();

  void Record(Stream& stream, const Command& command) override;
  void End();

  // Lets each replay put other memory in the place of these bytes. With the serial number of their block, that holds
  // only for the commands that came after it was allocated.
  void MakeMovable(Location start, uint64_t size, uint64_t block_serial = 0);
  // Whether there is a place for each call of MakeMovable, as well aligned as that memory: commands are planned for it.
  bool Fits(std::span<const Location> places) const;
  void Replay(Stream& stream, std::span<const Location> places = {});

  std::string Print();

  Device& device;
  const uint64_t pool;

 private:
  struct MovableBuffer {
    RecordedCommand* command;
    size_t buffer;
    size_t place;
    uint64_t offset;  // From that place.
  };

  void Join(Stream& stream);
  void Hold(const npukit_buffer& buffer);
  void LetGo(const npukit_buffer& buffer);

  std::mutex mutex_;
  std::vector<Stream*> captured_streams_;
  std::set<Stream*> used_on_;  // Those of replays, and the captured ones, where an eager backward pass runs.
  std::deque<RecordedCommand> commands_;
  std::vector<uint64_t> last_serials_;  // For each command, that of the block that was allocated last before it.
  std::vector<MovableBuffer> movable_;
  std::vector<uint64_t> place_remainders_;  // Of their offsets, by NPUKIT_VECTOR_BYTES.
  uint64_t deallocations_ = 0;              // The allocator's count at the last replay.
  std::vector<Stretch> stretches_;          // Made by the first replay.
  // How many buffers lie in each. They are kept from the driver, so that a replay cannot touch freed memory.
  std::map<const npukit_allocation*, size_t> held_;
};

}  // namespace npukit::runtime

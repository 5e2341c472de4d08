// Work that is captured once, and submitted again and again.
//
// Steps are kept in the order in which the host gave them. That respects every wait between the captured streams, so
// one stream replays them all.
#pragma once

#include <set>

#include "core/runtime/device.h"

namespace npukit::runtime {

// A generator's state at the latest replay. While capturing, ops get stand-ins for its seed and offsets: numbers that
// no tensor's size or finite float has the bits of, and that a replay replaces among the scalars of launches.
struct NPUKIT_API Randomness {
  static std::shared_ptr<Randomness> New();
  // Any other number stays as it is.
  static int64_t Resolve(int64_t number);

  int64_t SeedStandIn() const { return tag; }
  int64_t OffsetStandIn(int64_t used) const;

  int64_t tag = 0;
  std::atomic<int64_t> seed{0}, offset{0};
};

class NPUKIT_API Graph {
 public:
  struct Step {
    Work::Kind kind;
    Name* op = nullptr;
    std::shared_ptr<const Executable> executable = nullptr;
    std::shared_ptr<const Plan> plan = nullptr;
    std::vector<npukit_buffer> buffers = {};  // For a copy on the device, the target and then the source.
    std::vector<npukit_scalar> scalars = {};
    std::vector<int64_t> sizes = {}, maps = {};
    uint16_t parallel_rank = 0;
    std::shared_ptr<void> pinned = nullptr;
  };

  // Its tensors come from `pool`, which only captures allocate from.
  Graph(Stream& stream, uint64_t pool);
  Graph(const Graph&) = delete;
  ~Graph();

  static uint64_t NewPool();

  // For a stream that waits for captured work.
  void Join(Stream& stream);
  void Add(Step step);
  void End();

  // Lets each replay put other memory in the place of these bytes, from `first_step` on.
  void MakeMovable(Location start, uint64_t size, size_t first_step);
  // Takes a place for each call of MakeMovable.
  void Replay(Stream& stream, std::span<const Location> places = {});

  size_t size() const { return size_; }
  std::string Print();

  Device& device;
  const uint64_t pool;

 private:
  struct Moved {
    size_t step, buffer, place;
    uint64_t offset;
  };
  struct Drawn {
    size_t step, scalar;
    std::shared_ptr<Randomness> randomness;
    int64_t stand_in;
  };

  void Submit(Stream& stream, const Step& step);

  std::mutex mutex_;
  std::vector<Stream*> capturing_;
  std::set<Stream*> replaying_;
  std::vector<Step> steps_;
  std::vector<Moved> moved_;
  std::vector<Drawn> drawn_;
  size_t places_ = 0;
  // How many buffers lie in each. They are kept from the driver, so that a replay cannot touch freed memory.
  std::map<npukit_allocation*, size_t> held_;
  std::atomic<size_t> size_{0};
};

}  // namespace npukit::runtime

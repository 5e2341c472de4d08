#pragma once

#include <list>
#include <set>
#include <shared_mutex>

#include "core/drivers/cuda/stream.h"

namespace npukit::cuda {

// What goes on in one device: its streams, their faults, and the objects that their queued work still needs.
class Activity {
 public:
  explicit Activity(uint32_t index) : device(index), faults(device) {}

  void Add(Stream& stream);
  void Remove(Stream& stream);

  npukit_fault TakeFault();

  // Keeps the object until the work so far has finished on every stream.
  void Retire(std::shared_ptr<const void> object) noexcept;
  // Destroys the retired objects whose time has come.
  void Sweep() noexcept;

  // After EndWaits.
  void Close() noexcept;

  const Device device;
  Faults faults;
  DeviceClock clock;

 private:
  struct Retired {
    std::shared_ptr<const void> object;
    std::vector<std::shared_ptr<Moment>> ends;
  };

  std::shared_mutex streams_mutex_;
  std::set<Stream*> streams_;
  std::mutex retired_mutex_;
  std::list<Retired> retired_;
};

}  // namespace npukit::cuda

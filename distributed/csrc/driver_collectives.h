// The "collectives" extension of driver.h, for one group.
#pragma once

#include <torch/csrc/distributed/c10d/Store.hpp>

#include "distributed/csrc/queue.h"
#include "distributed/csrc/reduction.h"

namespace npukit::distributed {

class DriverCollectives : public std::enable_shared_from_this<DriverCollectives> {
 public:
  // Runs a call that waits for the other ranks.
  using Await = std::function<void(std::function<void()>)>;

  // Null if the driver has none.
  static const npukit_collectives* Find();

  DriverCollectives(c10::intrusive_ptr<c10d::Store> store, int rank, int size)
      : table_(*Find()), store_(std::move(store)), rank_(rank), size_(size) {}
  ~DriverCollectives();

  // What to launch, but for its buffers, or nothing if the driver does not do it. The first call joins the group.
  std::optional<npukit_collective> Plan(npukit_collective_kind kind, const Tensor& input, Combine combine, int root,
                                        const Await& await);
  // For the `launch` of a Call.
  npukit_status Launch(runtime::Stream& stream, npukit_collective collective, const Tensor& input,
                       const Tensor& output);
  // Releases the streams that wait for other ranks.
  void Abort();
  // Whether all that was launched has run.
  bool IsIdle() const;

 private:
  void Join(int device);

  const npukit_collectives& table_;
  const c10::intrusive_ptr<c10d::Store> store_;
  const int rank_, size_;
  int device_ = -1;
  std::atomic<npukit_communicator*> communicator_{nullptr};
  std::atomic<const runtime::Stream*> stream_{nullptr};
};

}  // namespace npukit::distributed

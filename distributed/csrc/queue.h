// Orders calls on tensors: after the caller's stream, one after another, and before whoever waits for them.
#pragma once

#include "distributed/csrc/transport.h"
#include "distributed/csrc/work.h"
#include "distributed/csrc/worker.h"

namespace npukit::distributed {

using at::Tensor;
using Tensors = std::vector<Tensor>;

npukit_buffer BufferOf(const Tensor& tensor, uint32_t access);

// Throws if the group has failed.
void CheckUsable(const Transport& transport, const std::string& name);

// Runs the host's share of a call in this thread. An error or Ctrl-C leaves it half done, and so fails the group.
void RunInCaller(Transport& transport, const std::string& name, const std::function<void()>& task);

// For a call into a library that may block: runs it in a thread of its own, and waits as the transport does. The call
// may outlive the wait, so it must own what it uses.
void AwaitInThread(Transport& transport, std::function<void()> call, Timeout timeout);

// Gives the elements of tensors in row-major order, in memory that the host can use once the call's turn has come.
class Staging {
 public:
  explicit Staging(std::optional<c10::Stream> stream) : stream_(stream) {}

  Bytes Input(const Tensor& tensor) { return Stage(tensor, true, false); }
  Bytes Output(const Tensor& tensor) { return Stage(tensor, false, true); }
  Bytes InOut(const Tensor& tensor) { return Stage(tensor, true, true); }
  // The same, but in the device's memory, for its driver.
  Tensor OnDevice(const Tensor& tensor, bool reads, bool writes);

  // Copies to the outputs that have stand-ins.
  void WriteBack() const;

  Tensors outputs;
  std::vector<npukit_buffer> buffers;  // For the runtime's observers, if it has any.

 private:
  Bytes Stage(const Tensor& tensor, bool reads, bool writes);

  const std::optional<c10::Stream> stream_;  // If it is not the caller's.
  Tensors held_;
  std::vector<std::pair<Tensor, Tensor>> copies_;  // Targets and sources, the last to be made first.
};

struct Call {
  std::string name;
  // Runs in the caller, and gives what the host then has to do.
  std::function<std::function<void()>(Staging&)> prepare;
  // If set, it queues work on the device, after the host's share, and gives the driver's status.
  std::function<npukit_status(runtime::Stream&)> launch = nullptr;
};

class Queue {
 public:
  explicit Queue(std::shared_ptr<Transport> transport) : transport_(std::move(transport)) {}
  ~Queue();

  // A call that the caller will wait for at once may run in the caller.
  c10::intrusive_ptr<Work> Submit(c10::Device device, const Call& call, bool is_awaited);
  void Drain() const { worker_.Drain(); }
  bool idle() const { return worker_.idle(); }

 private:
  class Turn;

  c10::intrusive_ptr<Work> RunHere(const Call& call, c10::Device device);
  c10::intrusive_ptr<Work> QueueOnHost(const Call& call);
  c10::intrusive_ptr<Work> QueueOnDevice(const Call& call, c10::Device device);

  const std::shared_ptr<Transport> transport_;
  std::timed_mutex mutex_;
  std::atomic<std::thread::id> submitter_;  // Who holds the mutex.
  Worker worker_;
  std::map<int, runtime::Stream*> streams_;  // By device.
};

}  // namespace npukit::distributed

#include "distributed/csrc/queue.h"

#include <ATen/EmptyTensor.h>
#include <ATen/core/LegacyTypeDispatch.h>
#include <c10/core/StreamGuard.h>

#include "core/runtime/device/batch.h"
#include "core/runtime/device/language.h"
#include "core/runtime/memory/caching_allocator.h"

namespace npukit::distributed {
namespace {

using Future = c10::ivalue::Future;

c10::intrusive_ptr<Future> NewFuture(c10::Device device) {
  return c10::make_intrusive<Future>(c10::ListType::ofTensors(), std::vector<c10::Device>(!device.is_cpu(), device));
}

// Gives the text of a failure, which then ends the group.
std::string Attempt(Transport& transport, const std::string& name, const std::function<void()>& task) {
  try {
    transport.ThrowIfFailed();
    task();
    return "";
  } catch (const runtime::Interrupted&) {
    transport.Fail("npuccl's " + name + " was interrupted on " + transport.NameOf(transport.rank));
    throw;
  } catch (const std::exception& error) {
    const std::string text =
        "npuccl's " + name + " failed on " + transport.NameOf(transport.rank) + ": " + error.what();
    transport.Fail(text);
    return text;
  }
}

// A copy of a result may fall back, and so wait for other ranks. SubmitTogether would keep Ctrl-C from ending that
// wait. This lets it, still makes the submissions that follow, and throws the interrupt after them.
class DeferredInterrupt {
 public:
  void Run(const std::function<void()>& submit) {
    try {
      submit();
    } catch (const runtime::Interrupted&) {
      interrupt_ = std::current_exception();
    }
  }

  void Rethrow() const {
    if (interrupt_) std::rethrow_exception(interrupt_);
  }

 private:
  std::exception_ptr interrupt_;
};

}  // namespace

void CheckUsable(const Transport& transport, const std::string& name) {
  if (const std::string failure = transport.failure(); !failure.empty()) {
    ThrowFailure("npuccl cannot run " + name + ", as the group has failed (" + failure + ")");
  }
}

void RunInCaller(Transport& transport, const std::string& name, const std::function<void()>& task) {
  std::string failure;
  runtime::run_blocking([&] { failure = Attempt(transport, name, task); });
  if (!failure.empty()) ThrowFailure(failure);
}

void AwaitInThread(Transport& transport, std::function<void()> call, Timeout timeout) {
  std::packaged_task<void()> task(std::move(call));
  const std::shared_future<void> outcome = task.get_future();
  std::thread(std::move(task)).detach();
  const auto progress = [&](bool) {
    if (outcome.wait_for(kCheckInterval) != std::future_status::ready) return false;
    outcome.get();
    return true;
  };
  transport.Await({{Transport::kAnyPeer, progress}}, timeout);
}

npukit_buffer BufferOf(const Tensor& tensor, uint32_t access) {
  const auto* address = static_cast<const std::byte*>(tensor.const_data_ptr());
  const runtime::Block* block = runtime::AllocatorOf(runtime::GetDevice(tensor.get_device())).Find(address);
  TORCH_CHECK(block, "npuccl was given a tensor whose memory is not the device's");
  const uint64_t extent = at::detail::computeStorageNbytes(tensor.sizes(), tensor.strides(), tensor.itemsize());
  return {block->segment->allocation, uint64_t(address - block->segment->address), extent, access, 0};
}

Tensor Staging::OnDevice(const Tensor& tensor, bool reads, bool writes) {
  if (writes) outputs.push_back(tensor);
  if (stream_) tensor.record_stream(*stream_);
  if (stream_ && !runtime::stream_observers.empty() && tensor.numel() > 0)
    buffers.push_back(BufferOf(tensor, writes ? NPUKIT_WRITE : NPUKIT_READ));
  if (tensor.is_contiguous() && !tensor.is_conj() && !tensor.is_neg()) return held_.emplace_back(tensor);
  const Tensor dense = held_.emplace_back(at::empty(tensor.sizes(), tensor.options()));
  if (reads) dense.copy_(tensor);
  if (writes) copies_.emplace_back(tensor, dense);
  return dense;
}

Bytes Staging::Stage(const Tensor& tensor, bool reads, bool writes) {
  Tensor dense = OnDevice(tensor, reads, writes);
  if (tensor.numel() == 0) return {};
  if (!tensor.is_cpu() && !runtime::GetDevice(tensor.get_device()).info.host_addressable) {
    const Tensor pinned = held_.emplace_back(at::empty(dense.sizes(), at::dtype(dense.dtype()).pinned_memory(true)));
    if (reads) pinned.copy_(dense, true);
    if (writes) copies_.emplace_back(dense, pinned);
    dense = pinned;
  }
  return {static_cast<std::byte*>(writes ? dense.mutable_data_ptr() : const_cast<void*>(dense.const_data_ptr())),
          dense.nbytes()};
}

void Staging::WriteBack() const {
  const at::AutoDispatchBelowADInplaceOrView unrecorded;
  DeferredInterrupt deferred;
  for (auto copy = copies_.rbegin(); copy != copies_.rend(); ++copy) {
    deferred.Run([&] { copy->first.copy_(copy->second, true); });
  }
  deferred.Rethrow();
}

// Lets one thread submit at a time. It may wait for other ranks meanwhile, and run signal handlers.
class Queue::Turn {
 public:
  Turn(Queue& queue, const std::string& name) : queue_(queue), lock_(queue.mutex_, std::defer_lock) {
    TORCH_CHECK(queue.submitter_ != std::this_thread::get_id(), "npuccl cannot run ", name,
                " in a signal handler that has interrupted another call on the same group");
    if (!lock_.try_lock()) {
      runtime::WaitInterruptibly([&](std::chrono::nanoseconds patience) { return lock_.try_lock_for(patience); });
    }
    queue.submitter_ = std::this_thread::get_id();
  }
  ~Turn() { queue_.submitter_ = std::thread::id(); }

 private:
  Queue& queue_;
  std::unique_lock<std::timed_mutex> lock_;
};

Queue::~Queue() {
  if (!runtime::IsRunning()) return;
  for (const auto& [_, stream] : streams_) stream->device.ReleaseStream(*stream);
}

c10::intrusive_ptr<Work> Queue::Submit(c10::Device device, const Call& call, bool is_awaited) {
  CheckUsable(*transport_, call.name);
  const at::AutoDispatchBelowADInplaceOrView unrecorded;
  const Turn turn(*this, call.name);
  if (device.is_cpu()) return is_awaited && worker_.idle() ? RunHere(call, device) : QueueOnHost(call);

  // Passing a call to another thread and back takes longer than a small one does. A caller on another stream than
  // the default wants to go on meanwhile, and the debugging tools see only what is in a stream.
  runtime::Device& owner = runtime::GetDevice(device.index());
  const runtime::Stream& current = owner.current_stream();
  current.RefuseCapture("npuccl's " + call.name);
  const bool is_next = is_awaited && runtime::stream_observers.empty() && !call.launch && owner.info.host_addressable &&
                       current.id == 0 && current.Query() && worker_.idle() &&
                       std::ranges::all_of(streams_, [](auto& entry) { return entry.second->Query(); });
  return is_next ? RunHere(call, device) : QueueOnDevice(call, device);
}

c10::intrusive_ptr<Work> Queue::RunHere(const Call& call, c10::Device device) {
  Staging staging({});
  const std::function<void()> task = call.prepare(staging);
  if (!device.is_cpu()) runtime::GetDevice(device.index()).current_stream().Drain();
  RunInCaller(*transport_, call.name, task);
  staging.WriteBack();
  const auto future = NewFuture(device);
  future->markCompleted(staging.outputs);
  return c10::make_intrusive<Work>(std::vector<Work::Part>(), staging.outputs, future);
}

c10::intrusive_ptr<Work> Queue::QueueOnHost(const Call& call) {
  const auto staging = std::make_shared<Staging>(std::nullopt);
  const auto outcome = std::make_shared<std::promise<std::string>>();
  const auto future = NewFuture(c10::kCPU);
  const Work::Part part = {outcome->get_future(), nullptr};
  const std::function<void()> task = call.prepare(*staging);
  const auto work = c10::make_intrusive<Work>(std::vector{part}, staging->outputs, future);
  worker_.Submit([=, name = call.name, transport = transport_] {
    const std::string failure = Attempt(*transport, name, [&] { task(), staging->WriteBack(); });
    outcome->set_value(failure);
    failure.empty() ? future->markCompleted(staging->outputs)
                    : future->setError(std::make_exception_ptr(std::runtime_error(failure)));
  });
  return work;
}

c10::intrusive_ptr<Work> Queue::QueueOnDevice(const Call& call, c10::Device device) {
  runtime::Device& owner = runtime::GetDevice(device.index());
  runtime::Stream*& stream = streams_[owner.index];
  if (!stream) stream = &owner.AcquireStream();
  stream->Wait(owner.current_stream());
  const c10::Stream own(c10::Stream::UNSAFE, device, stream->id);
  const c10::StreamGuard guard(own);

  // No tensor has to be kept for the worker: the stream is held until it is done, and the allocators know of that.
  Staging staging(own);
  const std::function<void()> task = call.prepare(staging);
  const auto ready = std::make_shared<runtime::Event>(owner), done = std::make_shared<runtime::Event>(owner);
  const auto outcome = std::make_shared<std::promise<std::string>>();
  const Work::Part part = {outcome->get_future(), std::make_shared<c10::Event>(kNpu)};
  runtime::Name& name = runtime::Intern(call.name.substr(0, call.name.find('(')));
  const auto once_ready = [=, transport = transport_] {
    while (!ready->DrainUntil(Clock::now() + kCheckInterval)) transport->ThrowIfFailed();
    task();
  };
  const std::function<npukit_status()> queue = [&] {
    ready->Mark(*stream);
    done->Arm();
    worker_.Submit([=, name = call.name, transport = transport_] {
      const std::string failure = Attempt(*transport, name, once_ready);
      if (!failure.empty()) done->device.PostFailure(failure);
      outcome->set_value(failure);
      done->Signal();
    });
    stream->Wait(*done);
    return call.launch ? call.launch(*stream) : npukit_status{};
  };
  const runtime::CollectiveCall action = {.queue = &queue, .uses_driver = call.launch != nullptr};
  const auto submit = [&] { stream->Submit({.op = {&name}, .action = action, .buffers = staging.buffers}); };
  DeferredInterrupt deferred;
  deferred.Run([&] { runtime::SubmitTogether(submit); });
  deferred.Run([&] { staging.WriteBack(); });
  deferred.Rethrow();
  part.finished->record(own);
  const auto future = NewFuture(device);
  future->markCompleted(staging.outputs);
  return c10::make_intrusive<Work>(std::vector{part}, staging.outputs, future);
}

}  // namespace npukit::distributed

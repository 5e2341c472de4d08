// Checks the arguments of each of c10d's calls, and says which bytes go where.
#include "distributed/csrc/backend.h"

#include <ATen/MemoryOverlap.h>
#include <unistd.h>

#include "core/aten/torch_compat.h"
#include "core/vm/float_mode.h"
#include "distributed/csrc/collective.h"
#include "distributed/csrc/driver_collectives.h"
#include "distributed/csrc/message.h"

namespace npukit::distributed {
namespace {

using Handle = c10::intrusive_ptr<c10d::Work>;
using Lists = std::vector<Tensors>;
using Steps = std::vector<Step>;

// How long a rank that is leaving on an error still tries to finish its calls.
constexpr std::chrono::seconds kPatienceAfterError{2};

std::string DTypeOf(const Tensor& tensor) { return std::string(c10::getDtypeNames(tensor.scalar_type()).first); }

template <class T>
const T& Only(const std::vector<T>& items) {
  TORCH_CHECK_VALUE(items.size() == 1, "npuccl takes one tensor for each rank, but got ", items.size());
  return items[0];
}

Tensors Joined(Tensors tensors, const Tensors& more) {
  tensors.insert(tensors.end(), more.begin(), more.end());
  return tensors;
}

c10::Device CommonDevice(const std::string& name, const Tensors& tensors) {
  for (const Tensor& tensor : tensors) {
    TORCH_CHECK_VALUE(tensor.layout() == at::kStrided && !tensor.is_nested(), name, " takes only dense tensors");
    TORCH_CHECK_VALUE(tensor.device() == tensors[0].device(), name, " needs its tensors on one device, but got ",
                      tensors[0].device(), " and ", tensor.device());
  }
  return tensors.empty() ? c10::Device(c10::kCPU) : tensors[0].device();
}

void CheckSameDType(const char* name, const Tensor& first, const Tensors& others) {
  for (const Tensor& other : others) {
    TORCH_CHECK_TYPE(other.dtype() == first.dtype(), name, " needs its tensors in one dtype, but got ", DTypeOf(first),
                     " and ", DTypeOf(other));
  }
}

// How a call combines the ranks' tensors.
struct Reduction {
  explicit Reduction(const c10d::ReduceOp& op) : combine(op.op_ == op.PREMUL_SUM ? Combine::kSum : Combine(op.op_)) {
    TORCH_CHECK_VALUE(op.op_ <= op.PREMUL_SUM, "npuccl knows no such reduce op");
    if (op.op_ == op.PREMUL_SUM)
      factor = c10::dynamic_intrusive_pointer_cast<NPUKIT_PREMUL_SUM_SUPPLEMENT>(op.supplement_);
  }

  Reducer For(const Tensor& tensor) const {
    const Reducer reducer = FindReducer(combine, tensor.scalar_type());
    TORCH_CHECK_TYPE(reducer && (!factor || tensor.is_floating_point()), "npuccl cannot reduce ", DTypeOf(tensor),
                     " by ", factor ? "PREMUL_SUM" : kCombineNames[int(combine)]);
    return reducer;
  }

  Tensor Scaled(const Tensor& tensor) const {
    if (!factor) return tensor;
    const vm::DefaultFloatMode float_mode;
    const Tensor& given = factor->tensor_factor;
    return given.defined() ? tensor.mul(given.reshape({})).to(tensor.dtype()) : tensor.mul(factor->double_factor);
  }

  std::string text() const { return std::string(", ") + kCombineNames[int(combine)]; }

  const Combine combine;
  c10::intrusive_ptr<NPUKIT_PREMUL_SUM_SUPPLEMENT> factor;
};

// A type of our own, since torch.distributed.split_group copies the options in Python, and the base has no such method.
struct NpucclOptions final : c10d::Backend::Options {
  explicit NpucclOptions(Timeout timeout) : Options("npuccl", timeout) {}
};

class Npuccl final : public c10d::Backend {
 public:
  explicit Npuccl(BackendParts parts)
      : Backend(parts.transport->rank, parts.transport->size()),
        remote_(parts.remote),
        transport_(parts.transport),
        options_(c10::make_intrusive<NpucclOptions>(parts.timeout)),
        driver_(parts.driver_store ? std::make_shared<DriverCollectives>(parts.driver_store, rank_, size_) : nullptr),
        bind_group_(parts.bind_group),
        is_leaving_on_error_(parts.is_leaving_on_error) {
    if (driver_) transport_->on_failure = [driver = driver_] { driver->Abort(); };
  }

  const std::string getBackendName() const override { return "npuccl"; }
  c10::intrusive_ptr<Options> getBackendOptions() override { return options_; }
  void setTimeout(Timeout timeout) override { options_->timeout = timeout; }
  void setSequenceNumberForGroup() override {}
  uint64_t getSequenceNumberForGroup() override { return calls_; }

  bool supportsSplitting() const override { return true; }

  // Torch has set `device_id` on a group of its own, which ours then replaced. This call is how we learn of it.
  void eagerConnectSingleDevice(at::Device device) override {
    setBoundDeviceId(device);
    bind_group_(device);
  }

  void abort() override {
    if (getpid() != process_) return;
    transport_->Fail("it was aborted on " + transport_->NameOf(rank_));
  }

  // After an error or Ctrl-C the other ranks may never make their calls, so it does not wait long for them.
  void shutdown() override {
    if (getpid() != process_ || IsIdle()) return;
    const bool is_in_trouble = runtime::InterruptCount() != interrupts_at_last_call_ || is_leaving_on_error_();
    try {
      if (!is_in_trouble) return waitForPendingWorks();
      if (BecomesIdle(kPatienceAfterError)) return;
    } catch (const runtime::Interrupted&) {
      Abandon();
      throw;
    }
    Abandon();
  }

  // Finishes what other ranks may be waiting for.
  void waitForPendingWorks() override {
    if (getpid() != process_) return;
    for (const Queue* queue : Queues({&sends_})) queue->Drain();
  }

  void startCoalescing() override { coalesced_.emplace(); }
  Handle endCoalescing() override {
    TORCH_CHECK(coalesced_, "endCoalescing needs a startCoalescing before it");
    const auto works = *std::exchange(coalesced_, {});
    std::vector<Work::Part> parts;
    for (const auto& work : works) parts.insert(parts.end(), work->parts.begin(), work->parts.end());
    return c10::make_intrusive<Work>(parts, Tensors(), works.empty() ? nullptr : works.back()->getFuture());
  }

  Handle barrier(const c10d::BarrierOptions& options) override {
    // As with NCCL, what each rank had queued has happened afterwards.
    if (runtime::IsRunning() && !options.asyncOp) {
      device_queue_.Drain();
      const int device = bound_device_id_ ? bound_device_id_->index() : runtime::CurrentDeviceIndex();
      runtime::GetDevice(device).current_stream().Synchronize("barrier");
    }
    return Run("barrier", "", {}, options, [](Staging&) { return Steps(); });
  }
  void monitoredBarrier(const c10d::BarrierOptions& options, bool all) override {
    const auto meet = [=, gloo = remote_->gloo] { gloo->monitoredBarrier(options, all); };
    RunInCaller(*transport_, "monitored_barrier", [&] { AwaitInThread(*transport_, meet, kForever); });
  }

  Handle broadcast(Tensors& tensors, const c10d::BroadcastOptions& options) override {
    const Tensor& tensor = Only(tensors);
    const int root = options.rootRank;
    const std::string detail = RootText(root);
    if (auto work = TryDriver(NPUKIT_BROADCAST, "broadcast", detail, tensor, tensor, options, Combine::kSum, root))
      return work;
    return Run("broadcast", detail, tensors, options, [&](Staging& staging) {
      Step step(size_);
      step.receives[root] = rank_ == root ? staging.InOut(tensor) : staging.Output(tensor);
      if (rank_ == root) std::ranges::fill(step.sends, step.receives[root]);
      return Steps{step};
    });
  }

  Handle allreduce(Tensors& tensors, const c10d::AllreduceOptions& options) override {
    if (Only(tensors).is_cpu() && tensors[0].is_sparse()) return SparseAllReduce(tensors, options);
    return AllReduce("all_reduce", tensors, options);
  }
  Handle allreduce_coalesced(Tensors& tensors, const c10d::AllreduceCoalescedOptions& options) override {
    return AllReduce("all_reduce_coalesced", tensors, options);
  }

  Handle reduce(Tensors& tensors, const c10d::ReduceOptions& options) override {
    const Tensor& tensor = Only(tensors);
    const Reduction reduction(options.reduceOp);
    return Run("reduce", reduction.text() + RootText(options.rootRank), tensors, options, [&](Staging& staging) {
      Step step(size_);
      step.reducer = reduction.For(tensor);
      step.sends[options.rootRank] = staging.Input(reduction.Scaled(tensor));
      if (rank_ == options.rootRank) std::ranges::fill(step.receives, staging.Output(tensor));
      return Steps{step};
    });
  }

  Handle allgather(Lists& outputs, Tensors& inputs, const c10d::AllgatherOptions& options) override {
    return Exchange("all_gather", "", Tensors(size_, Only(inputs)), OneForEachRank(Only(outputs)), options);
  }

  Handle allgather_coalesced(Lists& outputs, Tensors& inputs, const c10d::AllgatherOptions& options) override {
    Tensors all = inputs;
    for (const Tensors& list : OneForEachRank(outputs)) {
      TORCH_CHECK_VALUE(list.size() == inputs.size(), "all_gather_coalesced needs an output for each input and rank");
      all = Joined(all, list);
    }
    return Run("all_gather_coalesced", "", all, options, [&](Staging& staging) {
      Steps steps(inputs.size(), Step(size_));
      for (size_t i = 0; i < inputs.size(); ++i) {
        std::ranges::fill(steps[i].sends, staging.Input(inputs[i]));
        for (int peer = 0; peer < size_; ++peer) {
          CheckSameDType("all_gather_coalesced", inputs[i], {outputs[peer][i]});
          steps[i].receives[peer] = staging.Output(outputs[peer][i]);
        }
      }
      return steps;
    });
  }

  Handle _allgather_base(Tensor& output, Tensor& input, const c10d::AllgatherOptions& options) override {
    return GatherInto("all_gather_into_tensor", {output}, {input}, options);
  }
  Handle allgather_into_tensor_coalesced(Tensors& outputs, Tensors& inputs,
                                         const c10d::AllgatherOptions& options) override {
    return GatherInto("all_gather_into_tensor_coalesced", outputs, inputs, options);
  }

  Handle gather(Lists& outputs, Tensors& inputs, const c10d::GatherOptions& options) override {
    const std::string detail = RootText(options.rootRank);
    Tensors sends(size_), receives = rank_ == options.rootRank ? OneForEachRank(Only(outputs)) : Tensors(size_);
    sends[options.rootRank] = Only(inputs);
    return Exchange("gather", detail, sends, receives, options);
  }

  Handle gather_single(Tensor& output, Tensor& input, const c10d::GatherOptions& options) NPUKIT_OVERRIDE_SINCE_2_14 {
    const std::string detail = RootText(options.rootRank);
    const bool is_root = rank_ == options.rootRank;
    if (is_root) {
      CheckParts("gather_single", output, input, size_);
    }
    const Tensors tensors = is_root ? Tensors{input, output} : Tensors{input};
    return Run("gather_single", detail, tensors, options, [&](Staging& staging) {
      Step step(size_);
      step.sends[options.rootRank] = staging.Input(input);
      if (is_root) {
        step.receives = Split(staging.Output(output));
      }
      return Steps{step};
    });
  }

  Handle scatter(Tensors& outputs, Lists& inputs, const c10d::ScatterOptions& options) override {
    const std::string detail = RootText(options.rootRank);
    Tensors receives(size_), sends = rank_ == options.rootRank ? OneForEachRank(Only(inputs)) : Tensors(size_);
    receives[options.rootRank] = Only(outputs);
    return Exchange("scatter", detail, sends, receives, options);
  }

  Handle reduce_scatter(Tensors& outputs, Lists& inputs, const c10d::ReduceScatterOptions& options) override {
    const Tensor& output = Only(outputs);
    const Tensors& terms = OneForEachRank(Only(inputs));
    const Reduction reduction(options.reduceOp);
    CheckSameDType("reduce_scatter", output, terms);
    CheckParts("reduce_scatter", terms[rank_], output, 1);
    return Run("reduce_scatter", reduction.text(), Joined(outputs, terms), options, [&](Staging& staging) {
      Step step(size_);
      step.reducer = reduction.For(output);
      for (int peer = 0; peer < size_; ++peer) step.sends[peer] = staging.Input(reduction.Scaled(terms[peer]));
      std::ranges::fill(step.receives, staging.Output(output));
      return Steps{step};
    });
  }

  Handle _reduce_scatter_base(Tensor& output, Tensor& input, const c10d::ReduceScatterOptions& options) override {
    return ScatterFrom("reduce_scatter_tensor", {output}, {input}, options);
  }
  Handle reduce_scatter_tensor_coalesced(Tensors& outputs, Tensors& inputs,
                                         const c10d::ReduceScatterOptions& options) override {
    return ScatterFrom("reduce_scatter_tensor_coalesced", outputs, inputs, options);
  }

  Handle alltoall(Tensors& outputs, Tensors& inputs, const c10d::AllToAllOptions& options) override {
    return Exchange("all_to_all", "", OneForEachRank(inputs), OneForEachRank(outputs), options);
  }

  Handle alltoall_base(Tensor& output, Tensor& input, std::vector<int64_t>& output_rows,
                       std::vector<int64_t>& input_rows, const c10d::AllToAllOptions& options) override {
    CheckSameDType("all_to_all_single", input, {output});
    for (const auto& [tensor, rows] : {std::pair{input, input_rows}, {output, output_rows}}) {
      const bool fits = tensor.dim() > 0 && (rows.empty() ? tensor.size(0) % size_ == 0
                                                          : std::ssize(rows) == size_ && std::ranges::min(rows) >= 0 &&
                                                                c10::sum_integers(rows) == tensor.size(0));
      TORCH_CHECK_VALUE(fits, "all_to_all_single cannot split sizes ", tensor.sizes(), " among ", size_, " ranks as ",
                        rows.empty() ? "equal parts" : c10::str(at::IntArrayRef(rows)));
    }
    return Run("all_to_all_single", "", {input, output}, options, [&](Staging& staging) {
      Step step(size_);
      step.sends = Split(staging.Input(input.is_alias_of(output) ? input.clone() : input), input_rows);
      step.receives = Split(staging.Output(output), output_rows);
      return Steps{step};
    });
  }

  Handle send(Tensors& tensors, int peer, int tag) override {
    const Tensor& tensor = Only(tensors);
    CheckRank(peer);
    if (tensor.is_cpu()) return PostOnHost("send to ", peer, [&] { return remote_->gloo->send(tensors, peer, tag); });
    return Post(sends_, "send to ", tensor, peer, [&](Staging& staging) {
      return [=, transport = transport_, dtype = DTypeOf(tensor), bytes = staging.Input(tensor),
              timeout = options_->timeout] { Send(*transport, peer, tag, dtype, bytes, timeout); };
    });
  }

  Handle recv(Tensors& tensors, int peer, int tag) override {
    const Tensor& tensor = Only(tensors);
    CheckRank(peer);
    if (tensor.is_cpu()) return PostOnHost("recv from ", peer, [&] { return remote_->gloo->recv(tensors, peer, tag); });
    return Post(receives_, "recv from ", tensor, peer, [&](Staging& staging) {
      return
          [=, transport = transport_, mailboxes = mailboxes_, dtype = DTypeOf(tensor), bytes = staging.Output(tensor),
           timeout = options_->timeout] { (*mailboxes)[peer].Receive(*transport, peer, tag, dtype, bytes, timeout); };
    });
  }

  Handle recvAnysource(Tensors& tensors, int tag) override {
    TORCH_CHECK_VALUE(Only(tensors).is_cpu(), "As with NCCL, recv of an npu tensor needs its `src`");
    return PostOnHost("recv from ", Transport::kAnyPeer, [&] { return remote_->gloo->recvAnysource(tensors, tag); });
  }

 private:
  // The queues of collectives, and those of messages in these directions.
  std::vector<const Queue*> Queues(std::initializer_list<const std::map<int, Queue>*> directions) {
    std::vector<const Queue*> queues = {&device_queue_, &host_queue_};
    std::lock_guard lock(mutex_);
    for (const auto* direction : directions) {
      for (const auto& [_, queue] : *direction) queues.push_back(&queue);
    }
    return queues;
  }

  bool IsIdle() {
    return std::ranges::all_of(Queues({&sends_, &receives_}), &Queue::idle) && (!driver_ || driver_->IsIdle());
  }

  bool BecomesIdle(Timeout timeout) {
    const Clock::time_point deadline = Clock::now() + timeout;
    runtime::WaitInterruptibly([&](std::chrono::nanoseconds patience) {
      std::this_thread::sleep_for(patience);
      return IsIdle() || Clock::now() > deadline;
    });
    return IsIdle();
  }

  // Ends the calls that are left. The warning takes the place of their error, so that the device can go on.
  void Abandon() {
    abort();
    for (const Queue* queue : Queues({&sends_, &receives_})) queue->Drain();
    WithdrawFailures();
    TORCH_WARN("npuccl gave up the unfinished calls of ", transport_->NameOf(rank_),
               ", as their group was shut down after an error or an interrupt. Their outputs are undefined.");
  }

  void CheckRank(int64_t rank) const {
    TORCH_CHECK_VALUE(rank >= 0 && rank < size_, "There is no rank ", rank, " in a group of ", size_);
  }

  std::string RootText(int64_t root) const {
    CheckRank(root);
    return ", at " + transport_->NameOf(root);
  }

  template <class T>
  const std::vector<T>& OneForEachRank(const std::vector<T>& items) const {
    TORCH_CHECK_VALUE(std::ssize(items) == size_, "Expected a tensor for each of ", size_, " ranks, but got ",
                      items.size());
    return items;
  }

  static void CheckParts(const char* name, const Tensor& whole, const Tensor& part, int count) {
    CheckSameDType(name, whole, {part});
    TORCH_CHECK_VALUE(whole.numel() == part.numel() * count, name, " needs ", count, " times ", part.numel(),
                      " elements, but got ", whole.numel());
  }

  // In proportion to the weights, or equally.
  std::vector<Bytes> Split(Bytes bytes, std::vector<int64_t> weights = {}) const {
    weights.resize(size_, 1);
    const size_t unit = bytes.size() / std::max<int64_t>(c10::sum_integers(weights), 1);
    std::vector<Bytes> parts;
    for (const int64_t weight : weights) bytes = bytes.subspan(parts.emplace_back(bytes.first(weight * unit)).size());
    return parts;
  }

  Handle Keep(c10::intrusive_ptr<Work> work) {
    interrupts_at_last_call_ = runtime::InterruptCount();
    if (coalesced_) coalesced_->push_back(work);
    return work;
  }

  template <class CallOptions>
  Handle Run(const std::string& name, const std::string& detail, const Tensors& tensors, const CallOptions& options,
             const std::function<Steps(Staging&)>& lay_out,
             std::function<npukit_status(runtime::Stream&)> launch = nullptr) {
    const c10::Device device = CommonDevice(name, tensors);
    const std::string text = tensors.empty() ? name : name + "(" + DTypeOf(tensors[0]) + detail + ")";
    const Timeout timeout = options.timeout == c10d::kUnsetTimeout ? options_->timeout : options.timeout;
    const Lane lane = device.is_cpu() ? kHostCollectives : kDeviceCollectives;
    const auto prepare = [&](Staging& staging) {
      return [=, steps = lay_out(staging), transport = transport_] {
        RunCollective(*transport, lane, text, steps, timeout);
      };
    };
    ++calls_;
    Queue& queue = device.is_cpu() ? host_queue_ : device_queue_;
    return Keep(queue.Submit(device, {text, prepare, std::move(launch)}, !options.asyncOp && !coalesced_));
  }

  // The ranks still compare their calls first, since a driver's collective would only hang.
  template <class CallOptions>
  Handle TryDriver(npukit_collective_kind kind, const char* name, const std::string& detail, const Tensor& output,
                   const Tensor& input, const CallOptions& options, Combine combine, int root = 0) {
    if (!driver_ || CommonDevice(name, {input, output}).is_cpu()) return nullptr;
    const auto await = [&](std::function<void()> join) {
      RunInCaller(*transport_, name, [&] { AwaitInThread(*transport_, join, options_->timeout); });
    };
    const std::optional<npukit_collective> collective = driver_->Plan(kind, input, combine, root, await);
    if (!collective) return nullptr;
    Tensor from, to;
    const auto stage = [&](Staging& staging) {
      to = staging.OnDevice(output, output.is_same(input), true);
      from = output.is_same(input) ? to : staging.OnDevice(input, true, false);
      return Steps();
    };
    return Run(name, detail + ", " + std::to_string(input.numel()) + " elements", {input, output}, options, stage,
               [&](runtime::Stream& stream) { return driver_->Launch(stream, *collective, from, to); });
  }

  // Undefined tensors stand for nothing to send or to receive.
  template <class CallOptions>
  Handle Exchange(const char* name, const std::string& detail, const Tensors& sends, const Tensors& receives,
                  const CallOptions& options) {
    Tensors all = Joined(sends, receives);
    std::erase_if(all, [](const Tensor& tensor) { return !tensor.defined(); });
    CheckSameDType(name, all[0], all);
    if (sends[rank_].defined()) CheckParts(name, receives[rank_], sends[rank_], 1);
    return Run(name, detail, all, options, [&](Staging& staging) {
      Step step(size_);
      for (int peer = 0; peer < size_; ++peer) {
        const bool repeats = peer > 0 && sends[peer].is_same(sends[peer - 1]);
        if (sends[peer].defined()) step.sends[peer] = repeats ? step.sends[peer - 1] : staging.Input(sends[peer]);
        if (receives[peer].defined()) step.receives[peer] = staging.Output(receives[peer]);
      }
      return Steps{step};
    });
  }

  Handle AllReduce(const char* name, const Tensors& tensors, const c10d::AllreduceOptions& options) {
    const Reduction reduction(options.reduceOp);
    for (const Tensor& tensor : tensors) reduction.For(tensor), at::assert_no_internal_overlap(tensor);
    if (tensors.size() == 1 && !reduction.factor) {
      if (auto work =
              TryDriver(NPUKIT_ALL_REDUCE, name, reduction.text(), tensors[0], tensors[0], options, reduction.combine))
        return work;
    }
    return Run(name, reduction.text(), tensors, options, [&](Staging& staging) {
      Steps steps;
      for (const Tensor& tensor : tensors) {
        if (reduction.factor) tensor.copy_(reduction.Scaled(tensor));
        Step& step = steps.emplace_back(size_);
        step.reducer = reduction.For(tensor);
        step.element_size = tensor.itemsize();
        step.receives = step.sends = std::vector(size_, staging.InOut(tensor));
      }
      return steps;
    });
  }

  // Gloo does it, in its own threads and with its own timeout.
  Handle SparseAllReduce(Tensors& tensors, const c10d::AllreduceOptions& options) {
    const auto prepare = [&](Staging& staging) {
      staging.outputs = tensors;
      const auto wait = [work = remote_->gloo->allreduce(tensors, options)] { work->wait(); };
      return [wait, transport = transport_] { AwaitInThread(*transport, wait, kForever); };
    };
    return Keep(host_queue_.Submit(c10::kCPU, {"all_reduce(sparse)", prepare}, !options.asyncOp && !coalesced_));
  }

  Handle GatherInto(const char* name, const Tensors& outputs, const Tensors& inputs,
                    const c10d::AllgatherOptions& options) {
    TORCH_CHECK_VALUE(outputs.size() == inputs.size(), name, " needs an output for each input");
    for (size_t i = 0; i < inputs.size(); ++i) CheckParts(name, outputs[i], inputs[i], size_);
    if (inputs.size() == 1) {
      if (auto work = TryDriver(NPUKIT_ALL_GATHER, name, "", outputs[0], inputs[0], options, Combine::kSum))
        return work;
    }
    return Run(name, "", Joined(inputs, outputs), options, [&](Staging& staging) {
      Steps steps(inputs.size(), Step(size_));
      for (size_t i = 0; i < inputs.size(); ++i) {
        std::ranges::fill(steps[i].sends, staging.Input(inputs[i]));
        steps[i].receives = Split(staging.Output(outputs[i]));
      }
      return steps;
    });
  }

  Handle ScatterFrom(const char* name, const Tensors& outputs, const Tensors& inputs,
                     const c10d::ReduceScatterOptions& options) {
    const Reduction reduction(options.reduceOp);
    TORCH_CHECK_VALUE(outputs.size() == inputs.size(), name, " needs an output for each input");
    for (size_t i = 0; i < inputs.size(); ++i) CheckParts(name, inputs[i], outputs[i], size_), reduction.For(inputs[i]);
    if (inputs.size() == 1 && !reduction.factor) {
      if (auto work = TryDriver(NPUKIT_REDUCE_SCATTER, name, reduction.text(), outputs[0], inputs[0], options,
                                reduction.combine))
        return work;
    }
    return Run(name, reduction.text(), Joined(inputs, outputs), options, [&](Staging& staging) {
      Steps steps(inputs.size(), Step(size_));
      for (size_t i = 0; i < inputs.size(); ++i) {
        steps[i].reducer = reduction.For(inputs[i]);
        steps[i].sends = Split(staging.Input(reduction.Scaled(inputs[i])));
        std::ranges::fill(steps[i].receives, staging.Output(outputs[i]));
      }
      return steps;
    });
  }

  // Each peer has a queue for each direction, so that two ranks may both send before they receive.
  Handle Post(std::map<int, Queue>& queues, const char* verb, const Tensor& tensor, int peer,
              const std::function<std::function<void()>(Staging&)>& prepare) {
    std::unique_lock lock(mutex_);
    Queue& queue = queues.try_emplace(peer, transport_).first->second;
    lock.unlock();
    const std::string name = verb + transport_->NameOf(peer);
    return Keep(queue.Submit(CommonDevice(name, {tensor}), {name, prepare}, false));
  }

  Handle PostOnHost(const char* verb, int peer, const std::function<Handle()>& start) {
    const std::string name = verb + (peer == Transport::kAnyPeer ? "any rank" : transport_->NameOf(peer));
    CheckUsable(*transport_, name);
    Handle operation;
    try {
      operation = start();
    } catch (const std::exception&) {
      if (transport_->IsGone(peer)) ThrowFailure("npuccl cannot run " + name + ", as " + transport_->FateOf(peer));
      throw;
    }
    const Transport::Pending pending = {peer, remote_->Follow(operation)};
    return c10::make_intrusive<HostMessage>(name, operation, pending, transport_, options_->timeout);
  }

  const pid_t process_ = getpid();  // A forked child has none of the threads.
  const std::shared_ptr<GlooRemote> remote_;
  const std::shared_ptr<Transport> transport_;
  const c10::intrusive_ptr<Options> options_;
  const std::shared_ptr<DriverCollectives> driver_;
  const std::function<void(c10::Device)> bind_group_;
  const std::function<bool()> is_leaving_on_error_;
  // Apart, so that a thread which saves a checkpoint through CPU tensors may run beside training.
  Queue device_queue_{transport_}, host_queue_{transport_};
  std::mutex mutex_;  // Guards the two maps.
  std::map<int, Queue> sends_, receives_;
  const std::shared_ptr<std::vector<Mailbox>> mailboxes_ = std::make_shared<std::vector<Mailbox>>(size_);
  std::optional<std::vector<c10::intrusive_ptr<Work>>> coalesced_;
  std::atomic<uint64_t> calls_{0}, interrupts_at_last_call_{runtime::InterruptCount()};
};

}  // namespace

c10::intrusive_ptr<c10d::Backend> MakeBackend(BackendParts parts) {
  return c10::make_intrusive<Npuccl>(std::move(parts));
}

void BindBackend(pybind11::module_& module) {
  pybind11::class_<NpucclOptions, c10d::Backend::Options, c10::intrusive_ptr<NpucclOptions>>(module, "Options")
      .def("__deepcopy__",
           [](const NpucclOptions& options, pybind11::handle) { return c10::make_intrusive<NpucclOptions>(options); });
  pybind11::class_<Npuccl, c10d::Backend, c10::intrusive_ptr<Npuccl>>(module, "Backend")
      .def_property_readonly("options", &Npuccl::getBackendOptions)
      // new_group calls it on the ranks that stay outside, and npuccl needs nothing of them.
      .def("perform_nocolor_split", [](const Npuccl&, pybind11::handle) {});
}

}  // namespace npukit::distributed

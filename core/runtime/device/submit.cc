// Stream::Submit, and what each kind of command means for the driver and for the backlog.
#include "core/runtime/device/delay.h"
#include "core/runtime/device/device.h"
#include "core/runtime/device/language.h"
#include "core/vm/float_mode.h"

namespace npukit::runtime {
namespace {

enum class Pacing {
  kWork,    // It has a cost, and NPUKIT_LAUNCH_BLOCKING waits for it.
  kMarker,  // It only takes a place in the queue.
  kWait,    // The stream may stand still at it for any time.
  kNone,    // The caller waits for it, or has submitted its parts.
};

struct Accounting {
  const char* verb;  // Completes "The driver failed to".
  Pacing pacing;
  double cost = 0;          // In simple instructions on one element.
  Name* counted = nullptr;  // What it is a launch of.
  bool may_be_declined = false;
};

// Gives each kind of command to the driver.
class DriverCall {
 public:
  DriverCall(Stream& stream, const Command& command)
      : stream_(stream), driver_(stream.device.driver), command_(command) {}

  npukit_status operator()(const ProgramLaunch& action) const {
    const vm::DefaultFloatMode mode;  // The driver may do the work in this thread.
    if (action.binding) {
      const npukit_kernel_launch launch = command_.AbiArguments();
      return stream_.device.bindings->launch_binding(stream_.handle, action.binding->handle.get(), &launch);
    }
    const npukit_launch launch = command_.AbiLaunch();
    return driver_.launch_program(stream_.handle, action.program->handle.get(), &launch);
  }

  npukit_status operator()(const KernelLaunch& action) const {
    const npukit_kernel_launch launch = command_.AbiArguments();
    const vm::DefaultFloatMode mode;
    return driver_.launch_kernel(stream_.handle, action.plan->handle.get(), &launch);
  }

  npukit_status operator()(const Upload& action) const {
    const npukit_buffer& target = command_.buffers[0];
    return driver_.copy_to_device(stream_.handle, target.allocation, target.offset, action.source, target.extent,
                                  action.is_pinned);
  }

  npukit_status operator()(const Download& action) const {
    const npukit_buffer& source = command_.buffers[0];
    return driver_.copy_to_host(stream_.handle, action.target, source.allocation, source.offset, source.extent);
  }

  npukit_status operator()(const DeviceCopy&) const {
    const npukit_buffer& target = command_.buffers[0];
    const npukit_buffer& source = command_.buffers[1];
    return driver_.copy_on_device(stream_.handle, target.allocation, target.offset, source.allocation, source.offset,
                                  target.extent);
  }

  npukit_status operator()(const MemoryFill&) const {
    const npukit_buffer& target = command_.buffers[0];
    return stream_.device.fills->fill(stream_.handle, target.allocation, target.offset, target.extent,
                                      uint32_t(command_.scalars[0].i), uint32_t(command_.scalars[1].i));
  }

  npukit_status operator()(const GraphLaunch& action) const {
    const vm::DefaultFloatMode mode;
    return stream_.device.graphs->launch_graph(stream_.handle, action.graph);
  }

  // These three come from Python with its lock held, and block on a driver that has no queue.
  npukit_status operator()(const EventRecord& action) const {
    run_blocking([&] { action.event->Mark(stream_); });
    return {};
  }

  npukit_status operator()(const EventWait& action) const {
    npukit_status status{};
    run_blocking([&] { status = driver_.wait_event(stream_.handle, action.event->handle); });
    return status;
  }

  npukit_status operator()(const Delay& action) const {
    run_blocking([&] { DelayStream(driver_, stream_.device.ordinal, stream_.handle, action.until); });
    return {};
  }

  npukit_status operator()(const CollectiveCall& action) const { return (*action.queue)(); }

  npukit_status operator()(const HostFallback& action) const {
    (*action.run)();
    return {};
  }

 private:
  Stream& stream_;
  const npukit_driver& driver_;
  const Command& command_;
};

// Says how each kind of command counts.
class AccountingOf {
 public:
  explicit AccountingOf(const Command& command) : command_(command) {}

  Accounting operator()(const ProgramLaunch& action) const {
    double cost = action.program->program.instruction_count;
    for (const int64_t size : action.sizes) {
      cost *= double(size);
    }
    return {"launch a program", Pacing::kWork, cost, command_.op.name, /*may_be_declined=*/true};
  }

  Accounting operator()(const KernelLaunch& action) const {
    return {"launch a kernel", Pacing::kWork, action.plan->cost, action.plan->kernel};
  }

  Accounting operator()(const Upload&) const { return {"copy to the device", Pacing::kWork, Bytes()}; }

  // An interrupt would free the target of a copy that is awaited, so nothing may raise one before it is done.
  Accounting operator()(const Download& action) const {
    return {"copy to the host", action.is_awaited ? Pacing::kNone : Pacing::kWork, Bytes()};
  }

  Accounting operator()(const DeviceCopy&) const {
    return {"copy on the device", Pacing::kWork, Bytes(), nullptr, /*may_be_declined=*/true};
  }

  Accounting operator()(const MemoryFill&) const { return {"fill memory", Pacing::kWork, Bytes(), command_.op.name}; }
  Accounting operator()(const GraphLaunch& action) const { return {"launch a graph", Pacing::kWork, action.cost}; }

  Accounting operator()(const EventRecord&) const { return {"record an event", Pacing::kMarker}; }
  Accounting operator()(const EventWait&) const { return {"wait for an event", Pacing::kWait}; }
  Accounting operator()(const Delay&) const { return {"delay a stream", Pacing::kWait}; }

  Accounting operator()(const CollectiveCall& action) const {
    static Name& name = Intern("collective");
    if (action.uses_driver) {
      return {"launch a collective", Pacing::kWork, 0, &name};
    }
    return {"queue a collective", Pacing::kNone};
  }

  Accounting operator()(const HostFallback&) const { return {"fall back", Pacing::kNone}; }

 private:
  double Bytes() const { return double(command_.buffers[0].extent); }

  const Command& command_;
};

// `message` keeps the status's text, since the observers call the driver, which may then reuse its own.
npukit_status CallObserved(Stream& stream, const Command& command, std::string& message) {
  const auto seats = stream_observers.taken();
  if (!seats) [[likely]] {
    return std::visit(DriverCall(stream, command), command.action);
  }
  const auto tell_outcome = [&](bool accepted) {
    stream_observers.ForEach(seats, [&](StreamObserver& observer) { observer.Submitted(stream, command, accepted); });
  };
  stream_observers.ForEach(seats, [&](StreamObserver& observer) { observer.Submitting(stream, command); });
  npukit_status status{};
  try {
    status = std::visit(DriverCall(stream, command), command.action);
  } catch (...) {
    tell_outcome(false);
    throw;
  }
  if (status.message) {
    message = status.message;
    status.message = message.c_str();
  }
  tell_outcome(status.code == NPUKIT_OK);
  return status;
}

}  // namespace

double Command::Cost() const { return std::visit(AccountingOf(*this), action).cost; }

Name* Command::Counted() const { return std::visit(AccountingOf(*this), action).counted; }

CommandRecorder* Stream::RecorderOf(const Command& command) const {
  if (!command.IsOrdering()) [[likely]] {
    return capture();
  }
  // One stream replays a graph, so it needs no events. But a wait for captured work draws this stream into the capture.
  if (const auto* wait = command.As<EventWait>()) {
    return wait->event->capture();
  }
  return nullptr;
}

Refusal Stream::Submit(const Command& command) {
  if (CommandRecorder* recorder = RecorderOf(command)) {
    recorder->Record(*this, command);
    return std::nullopt;
  }
  const auto* launch = command.As<ProgramLaunch>();
  if (launch && launch->IsDeclined()) {
    return launch->binding ? launch->binding->refusal : launch->program->refusal;
  }

  const Accounting accounting = std::visit(AccountingOf(command), command.action);
  std::string message;
  const npukit_status status = CallObserved(*this, command, message);
  if (status.code == NPUKIT_DECLINED && accounting.may_be_declined) {
    return std::string("the driver declined to launch it: ") + (status.message ? status.message : "no reason");
  }
  Check(status, accounting.verb);

  if (accounting.counted) {
    accounting.counted->launches.fetch_add(1, std::memory_order_relaxed);
  }
  if (accounting.pacing == Pacing::kNone) {
    return std::nullopt;
  }
  backlog_.Add(accounting.cost, accounting.pacing == Pacing::kWait);
  const bool until_idle = device.launch_blocking && accounting.pacing == Pacing::kWork;
  if (until_idle || backlog_.IsSliceFull()) [[unlikely]] {
    HoldBack(until_idle);
  }
  return std::nullopt;
}

}  // namespace npukit::runtime

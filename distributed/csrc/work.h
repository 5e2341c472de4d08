// What a call gives back, to wait for.
#pragma once

#include <c10/core/Event.h>
#include <c10/core/impl/VirtualGuardImpl.h>

#include <future>
#include <torch/csrc/distributed/c10d/Work.hpp>

#include "core/runtime/device/device.h"
#include "distributed/csrc/interrupts.h"

namespace npukit::distributed {

inline constexpr c10::DeviceType kNpu = c10::DeviceType::PrivateUse1;

inline c10::Stream CurrentStream(c10::Device device) { return c10::impl::VirtualGuardImpl(kNpu).getStream(device); }

// For a failure that the user has been told of, which the device would otherwise raise at its next synchronisation.
inline void WithdrawFailures() {
  for (int i = 0; runtime::IsRunning() && i < runtime::DeviceCount(); ++i) runtime::GetDevice(i).PostFailure("");
}

[[noreturn]] inline void ThrowFailure(const std::string& text) {
  WithdrawFailures();
  C10_THROW_ERROR(DistBackendError, text);
}

class Work final : public c10d::Work {
 public:
  // One call. Coalescing makes a work of several.
  struct Part {
    std::shared_future<std::string> failure;  // Empty text for none. It is ready when the host has done its share.
    std::shared_ptr<c10::Event> finished;     // On the device, unless the tensors are the host's or it is over.
  };

  Work(std::vector<Part> parts, std::vector<at::Tensor> outputs, c10::intrusive_ptr<c10::ivalue::Future> future)
      : parts(std::move(parts)), outputs_(std::move(outputs)), future_(std::move(future)) {}

  bool isCompleted() override {
    return std::ranges::all_of(
        parts, [](const Part& part) { return IsOver(part) && (!part.finished || part.finished->query()); });
  }

  bool isSuccess() const override { return !exception(); }

  std::exception_ptr exception() const override {
    for (const Part& part : parts) {
      if (IsOver(part) && !part.failure.get().empty())
        return std::make_exception_ptr(std::runtime_error(part.failure.get()));
    }
    return nullptr;
  }

  // As with NCCL, the current stream waits. The host does too if there is a timeout, or the tensors are its own.
  // Ctrl-C ends the wait, and the call goes on.
  bool wait(std::chrono::milliseconds timeout) override {
    for (const Part& part : parts) {
      if (timeout != kNoTimeout || !part.finished) AwaitHost(part, timeout);
      if (IsOver(part) && !part.failure.get().empty()) ThrowFailure(part.failure.get());
      if (part.finished) part.finished->block(CurrentStream(part.finished->device()));
    }
    return true;
  }

  void synchronize() override { wait(kNoTimeout); }
  void blockCurrentStream() override { wait(kNoTimeout); }
  std::vector<at::Tensor> result() override { return outputs_; }
  c10::intrusive_ptr<c10::ivalue::Future> getFuture() override { return future_; }

  const std::vector<Part> parts;

 private:
  static bool IsOver(const Part& part) { return part.failure.wait_for(kNoTimeout) == std::future_status::ready; }

  static void AwaitHost(const Part& part, std::chrono::milliseconds timeout) {
    const Clock::time_point deadline = timeout == kNoTimeout ? Clock::time_point::max() : Clock::now() + timeout;
    runtime::WaitInterruptibly([&](std::chrono::nanoseconds patience) {
      const Clock::time_point end = std::min(Clock::now() + patience, deadline);
      return part.failure.wait_until(end) == std::future_status::ready || end == deadline;
    });
    if (IsOver(part)) return;
    C10_THROW_ERROR(DistBackendError, "The wait for npuccl timed out after " + std::to_string(timeout.count()) + " ms");
  }

  const std::vector<at::Tensor> outputs_;
  const c10::intrusive_ptr<c10::ivalue::Future> future_;
};

}  // namespace npukit::distributed

#include "core/drivers/cuda/stream.h"

#include <algorithm>
#include <vector>

namespace npukit::cuda {
namespace {

void LaunchOn(CUstream stream, const Kernel& kernel, const Geometry& geometry, void** arguments) {
  const auto& [grid, block, shared_bytes] = geometry;
  Check(cu.LaunchKernel(kernel.function, grid[0], grid[1], grid[2], block[0], block[1], block[2], shared_bytes, stream,
                        arguments, nullptr),
        "launch a kernel");
}

// A launch that owns its arguments.
std::function<void(CUstream)> KeepLaunch(const Kernel& kernel, const Geometry& geometry,
                                         std::span<const Argument> arguments) {
  std::vector<std::string> values;
  for (const Argument& argument : arguments) {
    values.emplace_back(static_cast<const char*>(argument.data), argument.size);
  }
  return [kernel, geometry, values = std::move(values)](CUstream stream) mutable {
    std::array<void*, Stream::kMostArguments> pointers;
    std::ranges::transform(values, pointers.begin(), [](std::string& value) { return value.data(); });
    LaunchOn(stream, kernel, geometry, pointers.data());
  };
}

}  // namespace

Stream::Stream(const Device& device, Faults& faults, int priority) : device(device), faults_(faults) {
  const ContextScope scope(device);
  fault_record_ = faults.Lend();
  // CUDA brings the priority into its range. A blocking stream would wait for torch.cuda's default one.
  const CUresult result = cu.StreamCreateWithPriority(&handle_, CU_STREAM_NON_BLOCKING, priority);
  if (result != CUDA_SUCCESS) {
    faults.GiveBack(fault_record_);
    Fail(result, "create a stream");
  }
}

Stream::~Stream() {
  thread_ = {};
  const ContextScope scope(device, std::nothrow);
  cu.StreamDestroy(handle_);
  faults_.GiveBack(fault_record_);
}

void Stream::Launch(uint64_t launch_id, const Kernel& kernel, const Geometry& geometry,
                    std::span<const Argument> arguments) {
  if (arguments.size() > kMostArguments) {
    throw Failure(NPUKIT_INVALID, "a kernel has " + std::to_string(arguments.size()) + " parameters");
  }
  const Turn turn(*this);
  if (is_held_back_) {
    Defer({.launch_id = launch_id, .work = KeepLaunch(kernel, geometry, arguments)});
    return;
  }
  std::array<void*, kMostArguments> pointers;
  std::ranges::transform(arguments, pointers.begin(),
                         [](const Argument& argument) { return const_cast<void*>(argument.data); });
  LaunchOn(handle_, kernel, geometry, pointers.data());
}

CUdeviceptr Stream::scratch() {
  const std::lock_guard lock(mutex_);
  if (!scratch_) {
    scratch_.emplace(device, kScratchSize);
  }
  return scratch_->address();
}

void Stream::Wait(const std::shared_ptr<Moment>& moment) {
  const auto wait = [moment](CUstream stream) {
    moment->AwaitRelease();
    if (moment->event()) {
      Check(cu.StreamWaitEvent(stream, moment->event(), CU_EVENT_WAIT_DEFAULT), "make a stream wait");
    }
  };
  if (moment->is_released()) {
    Submit(0, wait);
    return;
  }
  const std::lock_guard lock(mutex_);
  Defer({.work = wait});
}

std::shared_ptr<Moment> Stream::Mark(bool is_timed) {
  const Turn turn(*this);
  auto moment = std::make_shared<Moment>(device, is_timed);
  const auto record = [event = moment->event()](CUstream stream) {
    Check(cu.EventRecord(event, stream), "record an event");
  };
  if (is_held_back_) {
    Defer({.work = record, .releases = moment});
  } else {
    record(handle_);
    moment->Release();
  }
  return moment;
}

bool Stream::IsIdle() const {
  if (is_held_back_) {
    return false;
  }
  const ContextScope scope(device);
  const CUresult result = cu.StreamQuery(handle_);
  if (result == CUDA_ERROR_NOT_READY) {
    return false;
  }
  Check(result, "query a stream");
  return true;
}

void Stream::Synchronize() {
  AwaitBacklog();
  const ContextScope scope(device);
  Check(cu.StreamSynchronize(handle_), "wait for a stream");
}

void Stream::AwaitBacklog() {
  std::unique_lock lock(mutex_);
  if (!is_held_back_) {
    return;
  }
  const auto reached = std::make_shared<Moment>();
  Defer({.releases = reached});
  lock.unlock();
  reached->AwaitRelease();
}

void Stream::Close() noexcept {
  std::unique_lock lock(mutex_);
  std::jthread thread = std::move(thread_);
  lock.unlock();
  thread = {};
  const ContextScope scope(device, std::nothrow);
  cu.StreamSynchronize(handle_);
}

void Stream::Defer(Deferred deferred) {
  FailIfWaitsHaveEnded();
  if (!is_held_back_) {
    thread_ = std::jthread([this] { WorkOffBacklog(); });
  }
  backlog_.push_back(std::move(deferred));
  is_held_back_ = true;
}

void Stream::WorkOffBacklog() {
  std::unique_lock lock(mutex_);
  while (!backlog_.empty()) {
    Deferred deferred = std::move(backlog_.front());
    lock.unlock();
    Run(deferred);
    // What it owns may take long to destroy.
    deferred.work = nullptr;
    lock.lock();
    backlog_.pop_front();
    is_held_back_ = !backlog_.empty();
    if (deferred.releases) {
      deferred.releases->Release();
    }
  }
}

void Stream::Run(const Deferred& deferred) noexcept {
  if (!deferred.work || HaveWaitsEnded()) {
    return;
  }
  const npukit_status status = kit::Catching([&] {
    const ContextScope scope(device);
    deferred.work(handle_);
  });
  if (status.code != NPUKIT_OK) {
    faults_.Report({NPUKIT_FAULT_FAILED, 0, deferred.launch_id, status.code, 0});
  }
}

}  // namespace npukit::cuda

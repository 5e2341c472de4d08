// The OpenCL driver's entry points.
#include <atomic>
#include <cstring>
#include <deque>
#include <map>
#include <set>
#include <utility>

#include "core/drivers/opencl/copies.h"
#include "core/drivers/opencl/matmul.h"
#include "core/drivers/opencl/pinned.h"

namespace opencl = npukit::opencl;

struct npukit_stream : opencl::Stream {
  using Stream::Stream;
  opencl::Staging staging;
};
struct npukit_executable : opencl::CompiledProgram {
  using CompiledProgram::CompiledProgram;
};
struct npukit_binding : npukit::codegen::Binding {
  const opencl::CompiledProgram& program;
};
struct npukit_plan : opencl::Matmul {
  using Matmul::Matmul;
};
// The driver's mutex guards it.
struct npukit_event {
  opencl::Moment moment;
  std::shared_ptr<opencl::Moment::Promise> signal;  // Since it was last armed.
};

namespace npukit::opencl {
namespace {

struct Driver {
  explicit Driver(uint32_t copies) : devices(FindDevices(copies)), faults(devices.size()) {}

  const std::deque<Device> devices;
  std::deque<Faults> faults;
  std::atomic<bool> closed{false};
  std::mutex mutex;  // Guards the rest.
  std::set<Stream*> streams;
  std::set<std::shared_ptr<Moment::Promise>> armed;
  std::map<void*, std::shared_ptr<void>> pinned;
};

// Never destroyed: at exit, other threads may still be in a call.
Driver* driver = nullptr;

void CheckOpen() {
  if (driver && driver->closed) throw Failure(NPUKIT_DEVICE_LOST, "the process is exiting");
}

// As kit::Entry, but it fails if the driver has closed before the call or during it.
template <auto kFunction, class... Args>
npukit_status Entry(Args... args) noexcept {
  return kit::Catching([&] {
    CheckOpen();
    kFunction(args...);
    CheckOpen();
  });
}

const Device& DeviceAt(uint32_t index) {
  if (index >= driver->devices.size()) throw Failure(NPUKIT_INVALID, "there is no device " + std::to_string(index));
  return driver->devices[index];
}

void Open(const npukit_options* options, uint32_t* out_count) {
  LoadApi();
  driver = new Driver(options->devices);
  *out_count = driver->devices.size();
}

// OpenCL cannot drop queued work, and may crash if the process exits under it.
void Close() {
  std::lock_guard lock(driver->mutex);
  driver->closed = true;
  for (const auto& signal : std::exchange(driver->armed, {})) signal->set_value(nullptr);
  for (Stream* stream : driver->streams) {
    try {
      stream->Finish();
    } catch (const Failure&) {
      // The device is lost, so nothing is running.
    }
  }
}

void DescribeDevice(uint32_t device, npukit_device_info* info) {
  const uint32_t size = info->struct_size;
  std::memcpy(info, &DeviceAt(device).info, std::min<size_t>(size, sizeof *info));
  info->struct_size = size;
}

void Allocate(uint32_t index, uint64_t size, npukit_allocation** out_allocation, void**) {
  const Device& device = DeviceAt(index);
  if (size > device.info.largest_allocation)
    throw Failure(NPUKIT_OUT_OF_MEMORY, "no buffer can have " + std::to_string(size) + " bytes");
  // An atomic on a byte touches its whole word.
  const Owned<cl_mem> buffer = device.NewBuffer((size + 7) / 8 * 8);
  // OpenCL finds memory at a buffer's first use. That has to be now, when the runtime can still free some.
  const uint64_t zero = 0;
  const cl_command_queue queue = device.service_queue();
  CheckAllocation(cl.EnqueueWriteBuffer(queue, buffer.get(), CL_TRUE, 0, sizeof zero, &zero, 0, nullptr, nullptr),
                  "new buffer");
  CheckAllocation(cl.Finish(queue), "new buffer");
  *out_allocation = new npukit_allocation{device, buffer, size};
}

void AllocatePinned(uint64_t size, void** out_address) {
  const std::shared_ptr<void> memory = NewPinnedMemory(driver->devices, size);
  std::lock_guard lock(driver->mutex);
  driver->pinned[memory.get()] = memory;
  *out_address = memory.get();
}

void DeallocatePinned(void* address, uint64_t) {
  std::unique_lock lock(driver->mutex);
  const auto entry = driver->pinned.extract(address);
  lock.unlock();  // Unmapping waits.
}

void CreateStream(uint32_t index, int32_t, npukit_stream** out_stream) {
  const Device& device = DeviceAt(index);
  *out_stream = new npukit_stream(device, driver->faults[index]);
  std::lock_guard lock(driver->mutex);
  driver->streams.insert(*out_stream);
}

void DestroyStream(npukit_stream* stream) {
  std::lock_guard lock(driver->mutex);
  driver->streams.erase(stream);
  delete stream;
}

void QueryStream(npukit_stream* stream, int32_t* out_done) { *out_done = stream->Mark(false).HasHappened(); }
void SynchronizeStream(npukit_stream* stream) { stream->Mark(false).Await(); }

void CopyToDevice(npukit_stream* stream, npukit_allocation* allocation, uint64_t offset, const void* source,
                  uint64_t size, int32_t pinned) {
  const cl_mem target = BufferOf(allocation, offset, size);
  if (pinned) return Write(*stream, target, offset, source, size);
  stream->staging.Upload(*stream, target, offset, source, size);
}

void CopyToHost(npukit_stream* stream, void* target, npukit_allocation* source, uint64_t offset, uint64_t size) {
  Read(*stream, target, BufferOf(source, offset, size), offset, size);
}

void CopyOnDevice(npukit_stream* stream, npukit_allocation* target, uint64_t target_offset, npukit_allocation* source,
                  uint64_t source_offset, uint64_t size) {
  Copy(*stream, target, target_offset, source, source_offset, size);
}

Moment MomentOf(const npukit_event* event) {
  std::lock_guard lock(driver->mutex);
  return event->moment;
}

void CreateEvent(uint32_t, npukit_event** out_event) { *out_event = new npukit_event; }
void QueryEvent(npukit_event* event, int32_t* out_done) { *out_done = MomentOf(event).HasHappened(); }
void SynchronizeEvent(npukit_event* event) { MomentOf(event).Await(); }

void RecordEvent(npukit_stream* stream, npukit_event* event) {
  const Moment moment = stream->Mark(true);
  std::lock_guard lock(driver->mutex);
  event->moment = moment;
}

void ArmEvent(npukit_event* event) {
  std::lock_guard lock(driver->mutex);
  CheckOpen();
  event->signal = std::make_shared<Moment::Promise>();
  event->moment = Moment(nullptr, *event->signal);
  driver->armed.insert(event->signal);
}

void SignalEvent(npukit_event* event) {
  std::lock_guard lock(driver->mutex);
  if (driver->armed.erase(event->signal)) event->signal->set_value(nullptr);
}

void WaitEvent(npukit_stream* stream, npukit_event* event) { stream->Wait(MomentOf(event)); }

void EventTime(npukit_event* event, uint64_t* out_nanoseconds) {
  *out_nanoseconds = Ask<cl_ulong>(cl.GetEventProfilingInfo, MomentOf(event).marker(), CL_PROFILING_COMMAND_END);
}

void TakeFault(uint32_t device, npukit_fault* out_fault) { *out_fault = driver->faults.at(device).Take(); }

void LoadProgram(uint32_t device, const npukit_program* program, npukit_executable** out, npukit_traits* traits) {
  *out = new npukit_executable(DeviceAt(device), *program);
  traits->nondeterministic = (*out)->facts().write_order_matters;
}

void LaunchProgram(npukit_stream* stream, npukit_executable* executable, const npukit_launch* launch) {
  executable->Launch(*stream, *launch);
}

void BindProgram(npukit_executable* executable, const npukit_launch* layout, npukit_binding** out,
                 npukit_traits* traits) {
  *out = new npukit_binding{executable->Bind(*layout), *executable};
  traits->nondeterministic = executable->facts().write_order_matters;
  traits->workspace_size = (*out)->workspace_size;
}

void LaunchBinding(npukit_stream* stream, npukit_binding* binding, const npukit_kernel_launch* launch) {
  binding->program.Launch(*stream, *binding, *launch);
}

constexpr npukit_bindings kBindings = {
    .struct_size = sizeof(npukit_bindings),
    .reserved = 0,
    .bind_program = Entry<BindProgram>,
    .unbind_program = kit::Delete,
    .launch_binding = Entry<LaunchBinding>,
};

const void* GetExtension(const char* name) { return std::string_view(name) == "bindings" ? &kBindings : nullptr; }

void PrepareKernel(uint32_t device, const npukit_kernel* kernel, npukit_plan** out, npukit_traits* traits) {
  *out = new npukit_plan(DeviceAt(device), kit::Parsed<kernels::Matmul>(*kernel));
  traits->workspace_size = (*out)->workspace_size;
}

void LaunchKernel(npukit_stream* stream, npukit_plan* plan, const npukit_kernel_launch* launch) {
  plan->Launch(*stream, *launch);
}

constexpr npukit_driver kTable = {
    .struct_size = sizeof(npukit_driver),
    .abi_version = NPUKIT_ABI_VERSION,
    .name = "opencl",
    .open = Entry<Open>,
    .close = Close,
    .describe_device = Entry<DescribeDevice>,
    .allocate = Entry<Allocate>,
    .deallocate = kit::Delete,
    .allocate_pinned = Entry<AllocatePinned>,
    .deallocate_pinned = DeallocatePinned,
    .create_stream = Entry<CreateStream>,
    .destroy_stream = DestroyStream,
    .query_stream = Entry<QueryStream>,
    .synchronize_stream = Entry<SynchronizeStream>,
    .copy_to_device = Entry<CopyToDevice>,
    .copy_to_host = Entry<CopyToHost>,
    .copy_on_device = Entry<CopyOnDevice>,
    .create_event = Entry<CreateEvent>,
    .destroy_event = kit::Delete,
    .record_event = Entry<RecordEvent>,
    .arm_event = Entry<ArmEvent>,
    .signal_event = Entry<SignalEvent>,
    .wait_event = Entry<WaitEvent>,
    .query_event = Entry<QueryEvent>,
    .synchronize_event = Entry<SynchronizeEvent>,
    .event_time = Entry<EventTime>,
    .get_extension = GetExtension,
    .take_fault = Entry<TakeFault>,
    .load_program = Entry<LoadProgram>,
    .unload_program = kit::Delete,
    .launch_program = Entry<LaunchProgram>,
    .prepare_kernel = Entry<PrepareKernel>,
    .destroy_plan = kit::Delete,
    .launch_kernel = Entry<LaunchKernel>,
};

}  // namespace
}  // namespace npukit::opencl

const npukit_driver* npukit_get_driver() { return &opencl::kTable; }

// The OpenCL driver's entry points.
#include <atomic>
#include <cstring>
#include <deque>
#include <map>
#include <set>
#include <utility>

#include "core/drivers/opencl/matmul.h"

namespace opencl = npukit::opencl;

struct npukit_stream : opencl::Stream {
  using Stream::Stream;
};
struct npukit_executable : opencl::Executable {
  using Executable::Executable;
};
struct npukit_plan : opencl::Matmul {
  using Matmul::Matmul;
};
struct npukit_event {
  opencl::Moment moment;  // The driver's mutex guards it.
};

namespace npukit::opencl {
namespace {

struct Driver {
  explicit Driver(uint32_t copies)
      : devices(FindDevices(copies)), faults(devices.size()), mapping(devices[0].NewQueue()) {}

  const std::vector<Device> devices;
  std::deque<Faults> faults;
  const Owned<cl_command_queue> mapping;  // For pinned memory. It never has to wait.
  std::atomic<bool> closed{false};
  std::mutex mutex;  // Guards the rest.
  std::set<Stream*> streams;
  std::set<Moment> armed;
  std::map<void*, Owned<cl_mem>> pinned;
};

// Never destroyed: at exit, other threads may still be in a call.
Driver* driver = nullptr;

void CheckOpen() {
  if (driver && driver->closed) throw Failure(NPUKIT_DEVICE_LOST, "the process is exiting");
}

// A function that throws, as an entry of the table.
template <auto kFunction, class... Args>
npukit_status Entry(Args... args) noexcept {
  thread_local std::string message;
  try {
    CheckOpen();
    kFunction(args...);
    CheckOpen();
    return {NPUKIT_OK, nullptr};
  } catch (const std::bad_alloc&) {
    return {NPUKIT_OUT_OF_MEMORY, "the host is out of memory"};
  } catch (const std::exception& error) {
    const auto* failure = dynamic_cast<const Failure*>(&error);
    return {failure ? failure->code : NPUKIT_INVALID, (message = error.what()).c_str()};
  }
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
  for (const Moment& moment : std::exchange(driver->armed, {})) cl.SetUserEventStatus(moment.get(), CL_COMPLETE);
  for (Stream* stream : driver->streams) {
    try {
      Await(stream->Mark(false));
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
  Check(
      cl.EnqueueWriteBuffer(device.NewQueue().get(), buffer.get(), CL_TRUE, 0, sizeof zero, &zero, 0, nullptr, nullptr),
      "new buffer");
  *out_allocation = new npukit_allocation{buffer, size};
}

void AllocatePinned(uint64_t size, void** out_address) {
  const Owned<cl_mem> buffer = DeviceAt(0).NewBuffer(size, nullptr, CL_MEM_ALLOC_HOST_PTR);
  cl_int code = CL_SUCCESS;
  *out_address = cl.EnqueueMapBuffer(driver->mapping.get(), buffer.get(), CL_TRUE, CL_MAP_READ | CL_MAP_WRITE, 0, size,
                                     0, nullptr, nullptr, &code);
  Check(code, "mapping");
  std::lock_guard lock(driver->mutex);
  driver->pinned[*out_address] = buffer;
}

void DeallocatePinned(void* address, uint64_t) {
  std::lock_guard lock(driver->mutex);
  const auto entry = driver->pinned.extract(address);
  cl.EnqueueUnmapMemObject(driver->mapping.get(), entry.mapped().get(), address, 0, nullptr, nullptr);
  cl.Finish(driver->mapping.get());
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

void QueryStream(npukit_stream* stream, int32_t* out_done) { *out_done = HasHappened(stream->Mark(false)); }
void SynchronizeStream(npukit_stream* stream) { Await(stream->Mark(false)); }

void Copy(npukit_stream* stream, cl_mem target, uint64_t target_offset, cl_mem source, uint64_t source_offset,
          uint64_t size) {
  stream->Submit([&](cl_command_queue queue, cl_mem) {
    Check(cl.EnqueueCopyBuffer(queue, source, target, source_offset, target_offset, size, 0, nullptr, nullptr), "copy");
  });
}

void CopyToDevice(npukit_stream* stream, npukit_allocation* allocation, uint64_t offset, const void* source,
                  uint64_t size, int32_t pinned) {
  const cl_mem target = BufferOf(allocation, offset, size);
  // A blocking write would wait for the whole queue.
  if (!pinned) return Copy(stream, target, offset, stream->device.NewBuffer(size, source).get(), 0, size);
  stream->Submit([&](cl_command_queue queue, cl_mem) {
    Check(cl.EnqueueWriteBuffer(queue, target, CL_FALSE, offset, size, source, 0, nullptr, nullptr), "copy");
  });
}

void CopyToHost(npukit_stream* stream, void* target, npukit_allocation* source, uint64_t offset, uint64_t size) {
  stream->Submit([&](cl_command_queue queue, cl_mem) {
    Check(cl.EnqueueReadBuffer(queue, BufferOf(source, offset, size), CL_FALSE, offset, size, target, 0, nullptr,
                               nullptr),
          "copy");
  });
}

void CopyOnDevice(npukit_stream* stream, npukit_allocation* target, uint64_t target_offset, npukit_allocation* source,
                  uint64_t source_offset, uint64_t size) {
  Copy(stream, BufferOf(target, target_offset, size), target_offset, BufferOf(source, source_offset, size),
       source_offset, size);
}

Moment MomentOf(const npukit_event* event) {
  std::lock_guard lock(driver->mutex);
  return event->moment;
}

void CreateEvent(uint32_t, npukit_event** out_event) { *out_event = new npukit_event; }
void QueryEvent(npukit_event* event, int32_t* out_done) { *out_done = HasHappened(MomentOf(event)); }
void SynchronizeEvent(npukit_event* event) { Await(MomentOf(event)); }

void RecordEvent(npukit_stream* stream, npukit_event* event) {
  const Moment moment = stream->Mark(true);
  std::lock_guard lock(driver->mutex);
  event->moment = moment;
}

void ArmEvent(npukit_event* event) {
  std::lock_guard lock(driver->mutex);
  CheckOpen();
  driver->armed.insert(event->moment = Make("new event", cl.CreateUserEvent, cl.ReleaseEvent, DeviceAt(0).context));
}

void SignalEvent(npukit_event* event) {
  std::lock_guard lock(driver->mutex);
  if (driver->armed.erase(event->moment)) Check(cl.SetUserEventStatus(event->moment.get(), CL_COMPLETE), "signal");
}

void WaitEvent(npukit_stream* stream, npukit_event* event) {
  const Moment moment = MomentOf(event);
  if (HasHappened(moment)) return;
  const cl_event handle = moment.get();
  stream->Submit([&](cl_command_queue queue, cl_mem) {
    Check(cl.EnqueueBarrierWithWaitList(queue, 1, &handle, nullptr), "barrier");
  });
}

void EventTime(npukit_event* event, uint64_t* out_nanoseconds) {
  *out_nanoseconds = Ask<cl_ulong>(cl.GetEventProfilingInfo, MomentOf(event).get(), CL_PROFILING_COMMAND_END);
}

void TakeFault(uint32_t device, npukit_fault* out_fault) { *out_fault = driver->faults.at(device).Take(); }

void LoadProgram(uint32_t device, const npukit_program* program, npukit_executable** out, npukit_traits* traits) {
  *out = new npukit_executable(DeviceAt(device), *program);
  traits->nondeterministic = (*out)->nondeterministic;
}

void LaunchProgram(npukit_stream* stream, npukit_executable* executable, const npukit_launch* launch) {
  executable->Launch(*stream, *launch);
}

void PrepareKernel(uint32_t device, const npukit_kernel* kernel, npukit_plan** out, npukit_traits* traits) {
  *out = new npukit_plan(DeviceAt(device), *kernel);
  traits->workspace_size = (*out)->workspace_size;
}

void LaunchKernel(npukit_stream* stream, npukit_plan* plan, const npukit_kernel_launch* launch) {
  plan->Launch(*stream, *launch);
}

template <class Handle>
void Delete(Handle* handle) {
  delete handle;
}

constexpr npukit_driver kTable = {
    .struct_size = sizeof(npukit_driver),
    .abi_version = NPUKIT_ABI_VERSION,
    .name = "opencl",
    .open = Entry<Open>,
    .close = Close,
    .describe_device = Entry<DescribeDevice>,
    .allocate = Entry<Allocate>,
    .deallocate = Delete,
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
    .destroy_event = Delete,
    .record_event = Entry<RecordEvent>,
    .arm_event = Entry<ArmEvent>,
    .signal_event = Entry<SignalEvent>,
    .wait_event = Entry<WaitEvent>,
    .query_event = Entry<QueryEvent>,
    .synchronize_event = Entry<SynchronizeEvent>,
    .event_time = Entry<EventTime>,
    .get_extension = nullptr,
    .take_fault = Entry<TakeFault>,
    .load_program = Entry<LoadProgram>,
    .unload_program = Delete,
    .launch_program = Entry<LaunchProgram>,
    .prepare_kernel = Entry<PrepareKernel>,
    .destroy_plan = Delete,
    .launch_kernel = Entry<LaunchKernel>,
};

}  // namespace
}  // namespace npukit::opencl

const npukit_driver* npukit_get_driver() { return &opencl::kTable; }

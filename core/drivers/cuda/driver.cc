// The CUDA driver's entry points.
#include <algorithm>
#include <cstring>
#include <string_view>

#include "core/drivers/cuda/compiled_program.h"
#include "core/drivers/cuda/copies.h"
#include "core/drivers/cuda/event.h"
#include "core/drivers/cuda/graph.h"
#include "core/drivers/cuda/native.h"
#include "core/drivers/cuda/plan.h"

namespace cuda = npukit::cuda;

struct npukit_stream : cuda::Stream {
  using Stream::Stream;
  cuda::Staging staging{device};
};
struct npukit_event : cuda::Event {
  using Event::Event;
};
struct npukit_executable : cuda::CompiledProgram {
  using CompiledProgram::CompiledProgram;
};
struct npukit_binding : npukit::codegen::Binding {
  const cuda::CompiledProgram& program;
};
struct npukit_plan {
  cuda::Activity& activity;
  std::unique_ptr<cuda::Plan> plan;
};
struct npukit_graph : cuda::Graph {
  using Graph::Graph;
};

namespace npukit::cuda {
namespace {

constexpr int32_t kDlpackCuda = 2;  // kDLCUDA

// One for each device. Never destroyed: at exit, other threads may still be in a call.
std::deque<Activity>& activities = *new std::deque<Activity>;

// As kit::Entry, but it fails once the driver has closed.
template <auto kFunction, class... Args>
npukit_status Entry(Args... args) noexcept {
  return kit::Catching([&] {
    FailIfWaitsHaveEnded();
    kFunction(args...);
  });
}

Activity& ActivityOf(uint32_t device) {
  if (device >= activities.size()) {
    throw Failure(NPUKIT_INVALID, "there is no device " + std::to_string(device));
  }
  return activities[device];
}

const Device& DeviceAt(uint32_t device) { return ActivityOf(device).device; }

npukit_buffer Range(npukit_allocation* allocation, uint64_t offset, uint64_t size) {
  return {allocation, offset, size, NPUKIT_READ | NPUKIT_WRITE, 0};
}

// Devices

void Open(const npukit_options*, uint32_t* out_count) {
  if (activities.empty()) {
    LoadApi();
    LoadCompiler();
  }
  int count = 0;
  Check(cu.DeviceGetCount(&count), "count the devices");
  while (std::ssize(activities) < count) {
    activities.emplace_back(activities.size());
  }
  *out_count = count;
}

void Close() {
  EndWaits();
  for (Activity& activity : activities) {
    activity.Close();
  }
}

void DescribeDevice(uint32_t device, npukit_device_info* info) {
  const uint32_t size = info->struct_size;
  std::memcpy(info, &DeviceAt(device).info, std::min<size_t>(size, sizeof *info));
  info->struct_size = size;
}

void TakeFault(uint32_t device, npukit_fault* out_fault) { *out_fault = ActivityOf(device).TakeFault(); }

// Memory

void Allocate(uint32_t index, uint64_t size, npukit_allocation** out_allocation, void**) {
  Activity& activity = ActivityOf(index);
  activity.Sweep();
  auto memory = std::make_unique<DeviceMemory>(activity.device, size);
  *out_allocation = new npukit_allocation{activity.device, memory->address(), size, std::move(memory)};
}

// Pinning takes some context, and a new one would cost an unused device hundreds of megabytes.
const Device& DeviceForPinning() {
  for (const Activity& activity : activities) {
    if (activity.device.has_context()) {
      return activity.device;
    }
  }
  return DeviceAt(0);
}

void AllocateOnHost(uint64_t size, void** out_address) { *out_address = AllocatePinned(DeviceForPinning(), size); }
void DeallocateOnHost(void* address, uint64_t) { FreePinned(DeviceForPinning(), address); }

void QueryFreeMemory(uint32_t device, uint64_t* out_size) {
  const ContextScope scope(DeviceAt(device));
  size_t total = 0;
  Check(cu.MemGetInfo(out_size, &total), "query free memory");
}

// Streams and copies

void CreateStream(uint32_t device, int32_t priority, npukit_stream** out_stream) {
  Activity& activity = ActivityOf(device);
  auto stream = std::make_unique<npukit_stream>(activity.device, activity.faults, priority);
  activity.Add(*stream);
  *out_stream = stream.release();
}

void DestroyStream(npukit_stream* stream) {
  activities[stream->device.index].Remove(*stream);
  delete stream;
}

void QueryStream(npukit_stream* stream, int32_t* out_done) { *out_done = stream->IsIdle(); }

void SynchronizeStream(npukit_stream* stream) {
  stream->Synchronize();
  FailIfWaitsHaveEnded();
}

void CopyToDevice(npukit_stream* stream, npukit_allocation* target, uint64_t offset, const void* source, uint64_t size,
                  int32_t pinned) {
  if (pinned) {
    UploadPinned(*stream, Range(target, offset, size), source);
  } else {
    UploadPageable(*stream, stream->staging, Range(target, offset, size), source);
  }
}

void CopyToHost(npukit_stream* stream, void* target, npukit_allocation* source, uint64_t offset, uint64_t size) {
  Download(*stream, target, Range(source, offset, size));
}

void CopyOnDevice(npukit_stream* stream, npukit_allocation* target, uint64_t target_offset, npukit_allocation* source,
                  uint64_t source_offset, uint64_t size) {
  Copy(*stream, Range(target, target_offset, size), Range(source, source_offset, size));
}

void FillRange(npukit_stream* stream, npukit_allocation* target, uint64_t offset, uint64_t size, uint32_t pattern,
               uint32_t width) {
  Fill(*stream, Range(target, offset, size), pattern, width);
}

// Events

void CreateEventWithFlags(uint32_t device, uint32_t flags, npukit_event** out_event) {
  *out_event = new npukit_event(ActivityOf(device), /*is_timed=*/(flags & NPUKIT_EVENT_UNTIMED) == 0);
}

void CreateEvent(uint32_t device, npukit_event** out_event) { CreateEventWithFlags(device, 0, out_event); }
void RecordEvent(npukit_stream* stream, npukit_event* event) { event->Record(*stream); }
void ArmEvent(npukit_event* event) { event->Arm(); }
void SignalEvent(npukit_event* event) { event->Signal(); }
void EventTime(npukit_event* event, uint64_t* out_nanoseconds) { *out_nanoseconds = event->Time(); }

void WaitEvent(npukit_stream* stream, npukit_event* event) {
  if (const auto moment = event->moment()) {
    stream->Wait(moment);
  }
}

void QueryEvent(npukit_event* event, int32_t* out_done) {
  const auto moment = event->moment();
  *out_done = !moment || moment->HasHappened();
}

void SynchronizeEvent(npukit_event* event) {
  if (const auto moment = event->moment()) {
    moment->Await();
  }
  FailIfWaitsHaveEnded();
}

void AwaitEvent(npukit_event* event, uint64_t nanoseconds) {
  if (const auto moment = event->moment()) {
    moment->AwaitFor(std::chrono::nanoseconds(std::min<uint64_t>(nanoseconds, INT64_MAX)));
  }
  FailIfWaitsHaveEnded();
}

// Programs

void LoadProgram(uint32_t device, const npukit_program* program, npukit_executable** out_executable,
                 npukit_traits* traits) {
  *out_executable = new npukit_executable(DeviceAt(device), *program);
  traits->nondeterministic = (*out_executable)->facts().write_order_matters;
}

void LaunchProgram(npukit_stream* stream, npukit_executable* executable, const npukit_launch* launch) {
  const Stream::Turn turn(*stream);
  executable->Launch(*stream, *launch);
}

void BindProgram(npukit_executable* executable, const npukit_launch* layout, npukit_binding** out_binding,
                 npukit_traits* traits) {
  *out_binding = new npukit_binding{executable->Bind(*layout), *executable};
  traits->nondeterministic = executable->facts().write_order_matters;
  traits->workspace_size = (*out_binding)->workspace_size;
}

void LaunchBinding(Stream* stream, npukit_binding* binding, const npukit_kernel_launch* launch) {
  const Stream::Turn turn(*stream);
  binding->program.Launch(*stream, *binding, *launch);
}

// Named kernels

void PrepareKernel(uint32_t device, const npukit_kernel* kernel, npukit_plan** out_plan, npukit_traits* traits) {
  Activity& activity = ActivityOf(device);
  const ContextScope scope(activity.device);
  std::unique_ptr<Plan> plan = PlanKernel(activity.device, *kernel);
  traits->workspace_size = plan->workspace_size;
  traits->nondeterministic = plan->is_nondeterministic;
  *out_plan = new npukit_plan{activity, std::move(plan)};
}

void DestroyPlan(npukit_plan* plan) {
  plan->activity.Retire(std::move(plan->plan));
  delete plan;
}

void LaunchKernel(Stream* stream, npukit_plan* plan, const npukit_kernel_launch* launch) {
  if (&stream->device != &plan->activity.device) {
    throw Failure(NPUKIT_INVALID, "a plan was launched on another device than its own");
  }
  const Stream::Turn turn(*stream);
  plan->plan->Launch(*stream, *launch);
}

// Graphs

void SubmitCommand(Stream& stream, const npukit_command& command) {
  const npukit_kernel_launch& launch = *command.launch;
  switch (command.kind) {
    case NPUKIT_COMMAND_BINDING: return LaunchBinding(&stream, command.binding, &launch);
    case NPUKIT_COMMAND_KERNEL: return LaunchKernel(&stream, command.plan, &launch);
    case NPUKIT_COMMAND_COPY: return Copy(stream, launch.buffers[0], launch.buffers[1]);
    case NPUKIT_COMMAND_FILL: return Fill(stream, launch.buffers[0], launch.scalars[0].i, launch.scalars[1].i);
    default: throw Failure(NPUKIT_DECLINED, "unknown kind of command");
  }
}

void CreateGraph(uint32_t device, const npukit_command* commands, uint32_t count, npukit_graph** out_graph) {
  *out_graph = new npukit_graph(ActivityOf(device), SubmitCommand, {commands, count});
}

void UpdateGraph(npukit_graph* graph, const npukit_command* commands, const uint32_t* changed, uint32_t count) {
  graph->Update(commands, {changed, count});
}

void LaunchGraph(npukit_stream* stream, npukit_graph* graph) { graph->Launch(*stream); }

// Native handles

void NativeDevice(uint32_t device, int32_t* out_type, int32_t* out_id) {
  *out_id = int32_t(DeviceAt(device).index);
  *out_type = kDlpackCuda;
}

void NativeAddress(npukit_allocation* allocation, uint64_t* out_address) { *out_address = allocation->address; }

void Import(uint32_t device, uint64_t address, uint64_t size, npukit_allocation** out_allocation,
            uint64_t* out_offset) {
  *out_allocation = ImportMemory(DeviceAt(device), address, size).release();
  *out_offset = address - (*out_allocation)->address;
}

// What the caller puts on it must come after the work so far.
void NativeStream(npukit_stream* stream, uint64_t* out_native) {
  stream->AwaitBacklog();
  *out_native = reinterpret_cast<uint64_t>(stream->handle());
}

void WaitForNativeStream(npukit_stream* stream, uint64_t native) { WaitForNative(*stream, native); }
void MakeNativeStreamWait(npukit_stream* stream, uint64_t native) { MakeNativeWait(*stream, native); }

// Tables

constexpr npukit_timed_waits kTimedWaits = {sizeof kTimedWaits, 0, Entry<AwaitEvent>};
constexpr npukit_free_memory kFreeMemory = {sizeof kFreeMemory, 0, Entry<QueryFreeMemory>};
constexpr npukit_fills kFills = {sizeof kFills, 0, Entry<FillRange>};
constexpr npukit_event_flags kEventFlags = {sizeof kEventFlags, 0, Entry<CreateEventWithFlags>};

constexpr npukit_bindings kBindings = {
    .struct_size = sizeof kBindings,
    .reserved = 0,
    .bind_program = Entry<BindProgram>,
    .unbind_program = kit::Delete,
    .launch_binding = Entry<LaunchBinding>,
};

constexpr npukit_graphs kGraphs = {
    .struct_size = sizeof kGraphs,
    .reserved = 0,
    .create_graph = Entry<CreateGraph>,
    .destroy_graph = kit::Delete,
    .update_graph = Entry<UpdateGraph>,
    .launch_graph = Entry<LaunchGraph>,
};

constexpr npukit_native_handles kNativeHandles = {
    .struct_size = sizeof kNativeHandles,
    .reserved = 0,
    .native_device = Entry<NativeDevice>,
    .native_address = Entry<NativeAddress>,
    .import_memory = Entry<Import>,
    .native_stream = Entry<NativeStream>,
    .wait_for_native = Entry<WaitForNativeStream>,
    .make_native_wait = Entry<MakeNativeStreamWait>,
};

constexpr std::pair<std::string_view, const void*> kExtensions[] = {
    {"bindings", &kBindings},      {"event_flags", &kEventFlags}, {"fills", &kFills},
    {"free_memory", &kFreeMemory}, {"graphs", &kGraphs},          {"native_handles", &kNativeHandles},
    {"timed_waits", &kTimedWaits},
};

const void* GetExtension(const char* name) {
  for (const auto& [known, table] : kExtensions) {
    if (known == name) {
      return table;
    }
  }
  return nullptr;
}

constexpr npukit_driver kTable = {
    .struct_size = sizeof(npukit_driver),
    .abi_version = NPUKIT_ABI_VERSION,
    .name = "cuda",
    .open = Entry<Open>,
    .close = Close,
    .describe_device = Entry<DescribeDevice>,
    .allocate = Entry<Allocate>,
    .deallocate = kit::Delete,
    .allocate_pinned = Entry<AllocateOnHost>,
    .deallocate_pinned = DeallocateOnHost,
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
    .destroy_plan = DestroyPlan,
    .launch_kernel = Entry<LaunchKernel>,
};

}  // namespace
}  // namespace npukit::cuda

const npukit_driver* npukit_get_driver() { return &cuda::kTable; }

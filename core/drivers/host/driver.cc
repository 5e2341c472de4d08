// The host driver's entry points: the CPU's cores and memory, shown as devices.
#include <unistd.h>

#include <algorithm>
#include <bit>
#include <cstdio>
#include <cstring>
#include <unordered_set>
#include <utility>

#include "core/drivers/host/command.h"
#include "core/drivers/host/kernels/onednn.h"
#include "core/drivers/host/memory_budget.h"
#include "core/drivers/host/run_program.h"
#include "core/drivers/host/stream.h"
#include "core/drivers/host/threads.h"
#include "core/drivers/kit/programs.h"
#include "core/drivers/kit/status.h"

namespace host = npukit::host;

struct npukit_stream : host::Stream {
  npukit_stream(host::Timeline& timeline, uint32_t device) : Stream(timeline), device(device) {}
  const uint32_t device;
};

struct npukit_event {
  std::shared_ptr<host::Moment> Get() {
    std::lock_guard guard(lock);
    return moment;
  }
  std::shared_ptr<host::Moment> Renew() {
    auto fresh = std::make_shared<host::Moment>();
    std::lock_guard guard(lock);
    return moment = fresh;
  }

  host::SpinLock lock;
  std::shared_ptr<host::Moment> moment;
};

// Queued launches share in owning these.
struct npukit_executable : std::shared_ptr<const host::ScheduledProgram> {};
struct npukit_plan : std::shared_ptr<const host::Plan> {};
struct npukit_binding : std::shared_ptr<const host::Binding> {};

struct npukit_graph {
  // An update replaces a command, since a queued launch may share it.
  std::vector<std::shared_ptr<const host::KeptCommand>> commands;
};

namespace npukit::host {
namespace {

using kit::Failure;
using std::to_string;

// Work of up to this cost takes about as long as handing it to another thread would.
constexpr double kInlineCost = 48 * 1024;
// A pageable source of up to this many bytes is copied aside, so that the caller need not wait for the stream.
constexpr uint64_t kLargestStagedCopy = 256 << 10;

struct Driver {
  explicit Driver(const npukit_options& options)
      : options(options), memory(budget.Total() / options.devices), pool(options.threads), faults(options.devices) {}

  const npukit_options options;
  MemoryBudget budget;
  const uint64_t memory;
  Pool pool;
  Timeline timeline;
  std::mutex mutex;  // Guards the rest.
  std::vector<npukit_fault> faults;
  std::unordered_set<npukit_stream*> streams;
};

// Never destroyed: at exit, other threads may still be in a call.
Driver* driver = nullptr;

void CheckOpen() {
  if (driver->timeline.closed()) throw Failure(NPUKIT_DEVICE_LOST, "the process is exiting");
}

void CheckDevice(uint32_t device) {
  if (device < driver->options.devices) return;
  throw Failure(NPUKIT_INVALID,
                "there is no device " + to_string(device) + " among " + to_string(driver->options.devices));
}

void Report(uint32_t device, const npukit_fault& fault) {
  if (fault.kind == NPUKIT_NO_FAULT) return;
  std::lock_guard lock(driver->mutex);
  if (driver->faults[device].kind == NPUKIT_NO_FAULT) driver->faults[device] = fault;
}

// Runs `work`, which returns a fault. What it throws becomes one too.
template <class Work>
void Perform(uint32_t device, uint64_t launch_id, const Work& work) noexcept {
  try {
    Report(device, work());
  } catch (const std::exception& error) {
    Report(device, {NPUKIT_FAULT_FAILED, 0, launch_id, kit::CodeOf(error), 0});
  }
}

template <class Task>
bool TryInline(npukit_stream* stream, double cost, const Task& task) {
  return cost <= kInlineCost && !driver->options.always_queue && stream->TryRun(task);
}

void Await(const std::shared_ptr<Moment>& moment) {
  if (moment && !driver->timeline.Await(*moment)) CheckOpen();
}

void SynchronizeStream(npukit_stream* stream) {
  if (stream->settled()) return;
  const auto moment = std::make_shared<Moment>();
  stream->Mark(moment);
  Await(moment);
}

void Copy(npukit_stream* stream, void* target, const void* source, uint64_t size) {
  const auto task = [=, device = stream->device] {
    Perform(device, 0, [&] {
      CopyBytes(driver->pool, static_cast<std::byte*>(target), static_cast<const std::byte*>(source), size);
      return npukit_fault{};
    });
  };
  if (!TryInline(stream, size / 2.0, task)) stream->Enqueue(task);
}

void CopyToDevice(npukit_stream* stream, npukit_allocation* allocation, uint64_t offset, const void* source,
                  uint64_t size, int32_t pinned) {
  std::byte* target = CheckRange(allocation, offset, size);
  const auto* bytes = static_cast<const std::byte*>(source);
  if (pinned || size > kLargestStagedCopy) {
    Copy(stream, target, source, size);
    if (!pinned) SynchronizeStream(stream);
  } else if (!TryInline(stream, 0, [&] { std::memcpy(target, source, size); })) {
    stream->Enqueue([target, staged = std::vector(bytes, bytes + size)] { std::ranges::copy(staged, target); });
  }
}

// Appends `count` items to `words`, whose capacity suffices, and returns where they are.
template <class T>
const T* Keep(std::vector<int64_t>& words, const T* items, size_t count) {
  const auto* begin = reinterpret_cast<const int64_t*>(items);
  words.insert(words.end(), begin, begin + count * sizeof(T) / 8);
  return reinterpret_cast<const T*>(words.data() + words.size()) - count;
}

void LaunchProgram(npukit_stream* stream, npukit_executable* handle, const npukit_launch* launch) {
  const npukit_program& program = (*handle)->source;
  for (const npukit_buffer& buffer : std::span(launch->buffers, program.buffer_count)) {
    CheckRange(buffer.allocation, buffer.offset, buffer.extent);
  }
  kit::CheckLaunch(program, *launch);
  const auto run = [device = stream->device](const ScheduledProgram& scheduled, const npukit_launch& arguments) {
    Perform(device, arguments.id, [&] { return RunProgram(driver->pool, scheduled, arguments); });
  };
  if (TryInline(stream, CostOf(**handle, *launch), [&] { run(**handle, *launch); })) return;

  npukit_launch copy = *launch;
  const size_t map_words = program.map_count * (launch->rank + 1);
  std::vector<int64_t> words;
  words.reserve(launch->rank + map_words + program.buffer_count * sizeof(npukit_buffer) / 8 + program.scalar_count);
  copy.sizes = Keep(words, launch->sizes, launch->rank);
  copy.maps = Keep(words, launch->maps, map_words);
  copy.buffers = Keep(words, launch->buffers, program.buffer_count);
  copy.scalars = Keep(words, launch->scalars, program.scalar_count);
  stream->Enqueue([run, copy, kept = *handle, words = std::move(words)] { run(*kept, copy); });
}

void Perform(uint32_t device, const Command& command) {
  Perform(device, command.launch.id, [&] { return command.Run(driver->pool); });
}

// `owner` holds the command's binding or plan.
template <class Owner>
void Submit(npukit_stream* stream, const Command& command, const Owner& owner) {
  command.Check();
  const uint32_t device = stream->device;
  if (!TryInline(stream, command.Cost(), [&] { Perform(device, command); })) {
    stream->Enqueue(
        [device, kept = std::make_shared<KeptCommand>(command, owner)] { Perform(device, kept->command()); });
  }
}

void LaunchKernel(npukit_stream* stream, npukit_plan* plan, const npukit_kernel_launch* launch) {
  Submit(stream, {NPUKIT_COMMAND_KERNEL, nullptr, plan->get(), *launch}, *plan);
}

void BindProgram(npukit_executable* executable, const npukit_launch* layout, npukit_binding** out_binding,
                 npukit_traits*) {
  *out_binding = new npukit_binding{std::make_shared<Binding>(*executable, *layout)};
}

void LaunchBinding(npukit_stream* stream, npukit_binding* binding, const npukit_kernel_launch* launch) {
  Submit(stream, {NPUKIT_COMMAND_BINDING, binding->get(), nullptr, *launch}, *binding);
}

void Fill(npukit_stream* stream, npukit_allocation* allocation, uint64_t offset, uint64_t size, uint32_t pattern,
          uint32_t width) {
  const npukit_buffer target = {allocation, offset, size, NPUKIT_WRITE, 0};
  const npukit_scalar scalars[] = {{.i = pattern}, {.i = width}};
  const npukit_kernel_launch launch = {sizeof launch, std::size(scalars), 0, &target, scalars, {}};
  Submit(stream, {NPUKIT_COMMAND_FILL, nullptr, nullptr, launch}, nullptr);
}

std::shared_ptr<const KeptCommand> KeepChecked(const npukit_command& given) {
  kit::DeclineUnless(given.kind <= NPUKIT_COMMAND_FILL, "unknown kind of command");
  Command command = {npukit_command_kind(given.kind), nullptr, nullptr, *given.launch};
  std::shared_ptr<const void> owner;
  if (given.kind == NPUKIT_COMMAND_BINDING) {
    command.binding = given.binding->get();
    owner = *given.binding;
  } else if (given.kind == NPUKIT_COMMAND_KERNEL) {
    command.plan = given.plan->get();
    owner = *given.plan;
  }
  command.Check();
  return std::make_shared<KeptCommand>(command, std::move(owner));
}

void CreateGraph(uint32_t device, const npukit_command* commands, uint32_t count, npukit_graph** out_graph) {
  CheckDevice(device);
  auto graph = std::make_unique<npukit_graph>();
  for (const npukit_command& command : std::span(commands, count)) {
    graph->commands.push_back(KeepChecked(command));
  }
  *out_graph = graph.release();
}

void UpdateGraph(npukit_graph* graph, const npukit_command* commands, const uint32_t* changed, uint32_t change_count) {
  for (const uint32_t place : std::span(changed, change_count)) {
    graph->commands.at(place) = KeepChecked(commands[place]);
  }
}

// Small commands run here, as they would one at a time. From the first large one on, the rest are one task.
void LaunchGraph(npukit_stream* stream, npukit_graph* graph) {
  const uint32_t device = stream->device;
  const auto rest = std::ranges::find_if_not(graph->commands, [&](const auto& kept) {
    return TryInline(stream, kept->command().Cost(), [&] { Perform(device, kept->command()); });
  });
  if (rest == graph->commands.end()) {
    return;
  }
  stream->Enqueue([device, commands = std::vector(rest, graph->commands.end())] {
    for (const auto& kept : commands) {
      if (driver->timeline.closed()) {
        return;
      }
      Perform(device, kept->command());
    }
  });
}

// As kit::Entry, but it fails once the driver has closed.
template <auto kFunction, class... Args>
npukit_status Entry(Args... args) noexcept {
  return kit::Catching([&] {
    if (driver) {
      CheckOpen();
    }
    kFunction(args...);
  });
}

void Open(const npukit_options* given, uint32_t* out_device_count) {
  npukit_options options{};  // An older runtime's is shorter.
  std::memcpy(&options, given, std::min<size_t>(given->struct_size, sizeof options));
  if (options.devices == 0 || options.threads == 0) throw Failure(NPUKIT_INVALID, "no devices or no threads");
  if (!onednn::Allows(dnnl::cpu_isa::avx512_core)) RuleOutAvx512();
  ChooseCores({options.cores, options.core_count});
  driver = new Driver(options);
  *out_device_count = options.devices;
}

void Close() {
  driver->timeline.Close();
  std::unique_lock lock(driver->mutex);
  const auto streams = std::exchange(driver->streams, {});
  lock.unlock();
  for (npukit_stream* stream : streams) stream->Stop();
  driver->pool.Stop();
}

void DescribeDevice(uint32_t device, npukit_device_info* info) {
  CheckDevice(device);
  const std::string_view isa = InstructionSet();
  std::snprintf(info->name, sizeof info->name, "Host CPU (%s)", isa == "AVX3" ? "AVX-512" : isa.data());
  info->compute_units = driver->options.threads;
  info->total_memory = info->largest_allocation = driver->memory;
  info->alignment = kVectorBytes;
  info->dtypes = vm::kAllDTypes;
  info->host_addressable = 1;
}

Failure CannotSpare(uint64_t size) {
  return Failure(NPUKIT_OUT_OF_MEMORY, "the system cannot spare " + to_string(size) + " bytes");
}

std::byte* Map(uint64_t size, bool inherited) {
  std::byte* data = driver->budget.HasRoom(size) ? MapPages(size, inherited) : nullptr;
  if (!data) throw CannotSpare(size);
  driver->budget.Add(data, size);
  return data;
}

void Unmap(void* address, uint64_t size) {
  driver->budget.Remove(address);
  UnmapPages(address, size);
}

void Allocate(uint32_t device, uint64_t size, npukit_allocation** out_allocation, void** out_address) {
  CheckDevice(device);
  *out_allocation = new npukit_allocation{Map(size, false), size};
  *out_address = (*out_allocation)->data;
}

void Deallocate(npukit_allocation* allocation) {
  if (!allocation->is_imported) {
    Unmap(allocation->data, allocation->size);
  }
  delete allocation;
}

void OpenShared(uint32_t device, uint64_t size, int32_t descriptor, npukit_allocation** out_allocation,
                void** out_address) {
  CheckDevice(device);
  std::byte* data = MapSharedFile(descriptor, size);
  if (!data)
    throw Failure(NPUKIT_INVALID,
                  "descriptor " + to_string(descriptor) + " has no " + to_string(size) + " bytes to map");
  *out_allocation = new npukit_allocation{data, size};
  *out_address = data;
}

void AllocateShared(uint32_t device, uint64_t size, int32_t* out_descriptor, npukit_allocation** out_allocation,
                    void** out_address) {
  if (!driver->budget.HasRoom(size)) throw CannotSpare(size);
  if ((*out_descriptor = CreateSharedFile(size)) < 0)
    throw std::system_error(errno, std::generic_category(), "memfd_create");
  try {
    OpenShared(device, size, *out_descriptor, out_allocation, out_address);
  } catch (...) {
    close(*out_descriptor);
    throw;
  }
  driver->budget.Add(*out_address, size);
}

void AllocatePinned(uint64_t size, void** out_address) { *out_address = Map(size, true); }

void CreateStream(uint32_t device, int32_t, npukit_stream** out_stream) {
  CheckDevice(device);
  std::lock_guard lock(driver->mutex);
  driver->streams.insert(*out_stream = new npukit_stream(driver->timeline, device));
}

void DestroyStream(npukit_stream* stream) {
  std::unique_lock lock(driver->mutex);
  const bool ours = driver->streams.erase(stream);  // Or else Close is stopping it.
  lock.unlock();
  if (ours) delete stream;
}

void QueryStream(npukit_stream* stream, int32_t* out_done) { *out_done = stream->settled(); }

void CopyToHost(npukit_stream* stream, void* target, npukit_allocation* source, uint64_t offset, uint64_t size) {
  Copy(stream, target, CheckRange(source, offset, size), size);
}

void CopyOnDevice(npukit_stream* stream, npukit_allocation* target, uint64_t target_offset, npukit_allocation* source,
                  uint64_t source_offset, uint64_t size) {
  Copy(stream, CheckRange(target, target_offset, size), CheckRange(source, source_offset, size), size);
}

void CreateEvent(uint32_t device, npukit_event** out_event) {
  CheckDevice(device);
  *out_event = new npukit_event;
}

// Reading the clock costs too little to leave out.
void CreateEventWithFlags(uint32_t device, uint32_t, npukit_event** out_event) { CreateEvent(device, out_event); }

void RecordEvent(npukit_stream* stream, npukit_event* event) { stream->Mark(event->Renew()); }
void ArmEvent(npukit_event* event) { event->Renew(); }
void SynchronizeEvent(npukit_event* event) { Await(event->Get()); }

void AwaitEvent(npukit_event* event, uint64_t nanoseconds) {
  if (const auto moment = event->Get()) driver->timeline.Await(*moment, std::chrono::nanoseconds(nanoseconds));
}

void SignalEvent(npukit_event* event) {
  if (const auto moment = event->Get()) driver->timeline.Mark(*moment);
}

void WaitEvent(npukit_stream* stream, npukit_event* event) {
  const auto moment = event->Get();
  if (moment && !moment->happened) stream->Enqueue([moment] { driver->timeline.Await(*moment); });
}

void QueryEvent(npukit_event* event, int32_t* out_done) {
  const auto moment = event->Get();
  *out_done = !moment || moment->happened;
}

void EventTime(npukit_event* event, uint64_t* out_nanoseconds) {
  const auto moment = event->Get();
  if (!moment || !moment->happened) throw Failure(NPUKIT_INVALID, "the event has not happened");
  *out_nanoseconds = moment->nanoseconds;
}

void TakeFault(uint32_t device, npukit_fault* out_fault) {
  CheckDevice(device);
  std::lock_guard lock(driver->mutex);
  *out_fault = std::exchange(driver->faults[device], {});
}

void LoadProgram(uint32_t device, const npukit_program* program, npukit_executable** out_executable, npukit_traits*) {
  CheckDevice(device);
  kit::CheckProgram(*program);
  *out_executable = new npukit_executable{std::make_shared<ScheduledProgram>(*program)};
}

void PrepareKernel(uint32_t device, const npukit_kernel* kernel, npukit_plan** out_plan, npukit_traits* traits) {
  CheckDevice(device);
  *out_plan = new npukit_plan{PlanKernel(*kernel, driver->pool)};
  traits->workspace_size = (**out_plan)->workspace_size;
}

void QueryFreeMemory(uint32_t device, uint64_t* out_size) {
  CheckDevice(device);
  *out_size = std::min(driver->budget.Room(), driver->memory);
}

void NativeDevice(uint32_t device, int32_t* out_type, int32_t* out_id) {
  constexpr int32_t kDLCPU = 1;
  CheckDevice(device);
  *out_type = kDLCPU;
  *out_id = 0;
}

void NativeAddress(npukit_allocation* allocation, uint64_t* out_address) {
  *out_address = reinterpret_cast<uintptr_t>(allocation->data);
}

void ImportMemory(uint32_t device, uint64_t address, uint64_t size, npukit_allocation** out_allocation,
                  uint64_t* out_offset) {
  CheckDevice(device);
  *out_offset = address % kVectorBytes;
  *out_allocation = new npukit_allocation{std::bit_cast<std::byte*>(address - *out_offset), *out_offset + size, true};
}

const void* GetExtension(const char* name) {
  static constexpr npukit_sharing kSharing = {sizeof kSharing, 0, Entry<AllocateShared>, Entry<OpenShared>};
  static constexpr npukit_timed_waits kTimedWaits = {sizeof kTimedWaits, 0, Entry<AwaitEvent>};
  static constexpr npukit_free_memory kFreeMemory = {sizeof kFreeMemory, 0, Entry<QueryFreeMemory>};
  static constexpr npukit_fills kFills = {sizeof kFills, 0, Entry<Fill>};
  static constexpr npukit_event_flags kEventFlags = {sizeof kEventFlags, 0, Entry<CreateEventWithFlags>};
  static constexpr npukit_bindings kBindings = {sizeof kBindings, 0, Entry<BindProgram>, kit::Delete,
                                                Entry<LaunchBinding>};
  static constexpr npukit_graphs kGraphs = {sizeof kGraphs,    0, Entry<CreateGraph>, kit::Delete, Entry<UpdateGraph>,
                                            Entry<LaunchGraph>};
  // The CPU has no streams of its own.
  static constexpr npukit_native_handles kNativeHandles = {sizeof kNativeHandles,
                                                           0,
                                                           Entry<NativeDevice>,
                                                           Entry<NativeAddress>,
                                                           Entry<ImportMemory>,
                                                           nullptr,
                                                           nullptr,
                                                           nullptr};
  static constexpr std::pair<std::string_view, const void*> kExtensions[] = {
      {"sharing", &kSharing}, {"timed_waits", &kTimedWaits},      {"free_memory", &kFreeMemory},
      {"fills", &kFills},     {"event_flags", &kEventFlags},      {"bindings", &kBindings},
      {"graphs", &kGraphs},   {"native_handles", &kNativeHandles}};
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
    .name = "host",
    .open = Entry<Open>,
    .close = Close,
    .describe_device = Entry<DescribeDevice>,
    .allocate = Entry<Allocate>,
    .deallocate = Deallocate,
    .allocate_pinned = Entry<AllocatePinned>,
    .deallocate_pinned = Unmap,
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
}  // namespace npukit::host

const npukit_driver* npukit_get_driver() { return &host::kTable; }

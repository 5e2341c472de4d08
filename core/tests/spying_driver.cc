// The host driver, at HOST_DRIVER, as demanding as a GPU's: it wants alignments and workspaces, has native streams and
// its own mask for dropout. It logs what the runtime asks of it, for extensions_test.py.
#include <dlfcn.h>

#include <cstdlib>
#include <map>
#include <mutex>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "core/abi/named_kernels.h"

extern "C" {
// The lines since the last call.
__attribute__((visibility("default"))) const char* TakeLog();
// The lines that begin with this are declined from now on, or with "nondeterministic" before it, are that.
__attribute__((visibility("default"))) void SetQuirk(const char* quirk);
}

namespace {

using npukit::kernels::AttentionBackwardV2;
using npukit::kernels::AttentionV2;
using std::to_string;

constexpr uint64_t kWorkspaceSize = 3000;
constexpr npukit_status kDeclined = {NPUKIT_DECLINED, "a quirk"};

struct Spy {
  const npukit_driver* host = nullptr;
  std::mutex mutex;
  std::string log;
  std::string quirk;
  std::map<const npukit_binding*, uint64_t> workspace_sizes;
  std::map<const npukit_plan*, bool> has_own_mask;
};

Spy& TheSpy() {
  static Spy& spy = *new Spy;
  return spy;
}

const npukit_driver& Host() { return *TheSpy().host; }

template <class Table>
const Table& Below(const char* name) {
  return *static_cast<const Table*>(Host().get_extension(name));
}

bool HasQuirk(const std::string& line) {
  const std::lock_guard lock(TheSpy().mutex);
  return !TheSpy().quirk.empty() && line.starts_with(TheSpy().quirk);
}

void Log(const std::string& line) {
  const std::lock_guard lock(TheSpy().mutex);
  TheSpy().log += line + "\n";
}

bool LogAndDecline(const std::string& line) {
  Log(line);
  return HasQuirk(line);
}

template <class Key, class Value>
Value Look(const std::map<const Key*, Value>& map, const Key* key) {
  const std::lock_guard lock(TheSpy().mutex);
  const auto found = map.find(key);
  return found == map.end() ? Value{} : found->second;
}

npukit_status DescribeDevice(uint32_t device, npukit_device_info* info) {
  info->wants_alignments = 1;
  return Host().describe_device(device, info);
}

npukit_status LoadProgram(uint32_t device, const npukit_program* program, npukit_executable** out,
                          npukit_traits* traits) {
  Log(std::string("load ") + program->name);
  return Host().load_program(device, program, out, traits);
}

npukit_status BindProgram(npukit_executable* executable, const npukit_launch* layout, npukit_binding** out,
                          npukit_traits* traits) {
  std::string line = "bind";
  for (const int64_t size : std::span(layout->sizes, layout->rank)) {
    line += " " + to_string(size);
  }
  if (LogAndDecline(line + ";")) {
    return kDeclined;
  }
  const npukit_status status = Below<npukit_bindings>("bindings").bind_program(executable, layout, out, traits);
  traits->workspace_size = layout->rank > layout->parallel_rank ? kWorkspaceSize : 0;
  traits->nondeterministic = HasQuirk("nondeterministic " + line) ? 1 : 0;
  const std::lock_guard lock(TheSpy().mutex);
  TheSpy().workspace_sizes[*out] = traits->workspace_size;
  return status;
}

void UnbindProgram(npukit_binding* binding) {
  Log("unbind");
  Below<npukit_bindings>("bindings").unbind_program(binding);
}

// It spoils the workspace first, which shows if that is a tensor's memory.
npukit_status LaunchBinding(npukit_stream* stream, npukit_binding* binding, const npukit_kernel_launch* launch) {
  Log("launch_binding");
  const npukit_buffer& workspace = launch->workspace;
  if (workspace.extent < Look(TheSpy().workspace_sizes, binding)) {
    return {NPUKIT_INVALID, "the workspace is too small"};
  }
  if (workspace.extent > 0) {
    Below<npukit_fills>("fills").fill(stream, workspace.allocation, workspace.offset, workspace.extent, UINT32_MAX, 1);
  }
  return Below<npukit_bindings>("bindings").launch_binding(stream, binding, launch);
}

npukit_status PrepareKernel(uint32_t device, const npukit_kernel* kernel, npukit_plan** out, npukit_traits* traits) {
  std::string line = std::string("prepare ") + kernel->name + " " + to_string(kernel->version) + " math " +
                     to_string(kernel->math_mode) + " aligned";
  for (const uint32_t alignment : std::span(kernel->alignments, kernel->operand_count)) {
    line += " " + to_string(alignment);
  }
  if (LogAndDecline(line)) {
    return kDeclined;
  }
  const npukit_status status = Host().prepare_kernel(device, kernel, out, traits);
  traits->nondeterministic = HasQuirk("nondeterministic " + line) ? 1 : 0;
  const std::lock_guard lock(TheSpy().mutex);
  TheSpy().has_own_mask[*out] = AttentionV2::kSchema.Matches(*kernel) || AttentionBackwardV2::kSchema.Matches(*kernel);
  return status;
}

// Version 2 of attention gets another seed, and so another mask than version 1 and the runtime's programs have.
class Reseeded {
 public:
  Reseeded(const npukit_plan* plan, const npukit_kernel_launch& given)
      : scalars_(given.scalars, given.scalars + given.scalar_count), launch_(given) {
    if (!scalars_.empty() && Look(TheSpy().has_own_mask, plan)) {
      scalars_[AttentionV2::kSeed].i ^= 1;
    }
    launch_.scalars = scalars_.data();
  }

  const npukit_kernel_launch* launch() const { return &launch_; }

 private:
  std::vector<npukit_scalar> scalars_;
  npukit_kernel_launch launch_;
};

npukit_status LaunchKernel(npukit_stream* stream, npukit_plan* plan, const npukit_kernel_launch* launch) {
  return Host().launch_kernel(stream, plan, Reseeded(plan, *launch).launch());
}

npukit_status CreateGraph(uint32_t device, const npukit_command* given, uint32_t count, npukit_graph** out) {
  std::string line = "create_graph";
  std::vector<npukit_command> commands(given, given + count);
  std::vector<Reseeded> launches;
  launches.reserve(count);
  for (npukit_command& command : commands) {
    line += " " + to_string(command.kind);
    if (command.launch->workspace.extent < Look(TheSpy().workspace_sizes, command.binding)) {
      return {NPUKIT_INVALID, "the workspace is too small"};
    }
    command.launch = launches.emplace_back(command.plan, *command.launch).launch();
  }
  return LogAndDecline(line) ? kDeclined
                             : Below<npukit_graphs>("graphs").create_graph(device, commands.data(), count, out);
}

npukit_status UpdateGraph(npukit_graph* graph, const npukit_command* given, const uint32_t* changed, uint32_t count) {
  std::string line = "update_graph";
  std::vector<npukit_command> commands(given, given + changed[count - 1] + 1);
  std::vector<Reseeded> launches;
  launches.reserve(count);
  for (const uint32_t place : std::span(changed, count)) {
    line += " " + to_string(place);
    commands[place].launch = launches.emplace_back(given[place].plan, *given[place].launch).launch();
  }
  return LogAndDecline(line) ? kDeclined
                             : Below<npukit_graphs>("graphs").update_graph(graph, commands.data(), changed, count);
}

npukit_status LaunchGraph(npukit_stream* stream, npukit_graph* graph) {
  Log("launch_graph");
  return Below<npukit_graphs>("graphs").launch_graph(stream, graph);
}

npukit_status CreateEventWithFlags(uint32_t device, uint32_t flags, npukit_event** out) {
  Log("event " + to_string(flags));
  return Host().create_event(device, out);
}

npukit_status NativeStream(npukit_stream* stream, uint64_t* out_native) {
  *out_native = reinterpret_cast<uintptr_t>(stream) + 1;
  return {};
}

npukit_status WaitForNative(npukit_stream* /*stream*/, uint64_t native) {
  Log("wait_for_native " + to_string(native));
  return {};
}

npukit_status MakeNativeWait(npukit_stream* stream, uint64_t native) {
  Log("make_native_wait " + to_string(native));
  return Host().synchronize_stream(stream);
}

const void* GetExtension(const char* name) {
  static const npukit_bindings bindings = {sizeof bindings, 0, BindProgram, UnbindProgram, LaunchBinding};
  static const npukit_graphs graphs = {
      sizeof graphs, 0, CreateGraph, Below<npukit_graphs>("graphs").destroy_graph, UpdateGraph, LaunchGraph};
  static const npukit_event_flags event_flags = {sizeof event_flags, 0, CreateEventWithFlags};
  static const npukit_native_handles native_handles = [] {
    auto table = Below<npukit_native_handles>("native_handles");
    table.native_stream = NativeStream;
    table.wait_for_native = WaitForNative;
    table.make_native_wait = MakeNativeWait;
    return table;
  }();
  const std::map<std::string_view, const void*> tables = {
      {"bindings", &bindings}, {"graphs", &graphs}, {"event_flags", &event_flags}, {"native_handles", &native_handles}};
  return tables.contains(name) ? tables.at(name) : Host().get_extension(name);
}

}  // namespace

const char* TakeLog() {
  thread_local std::string taken;
  const std::lock_guard lock(TheSpy().mutex);
  taken = std::exchange(TheSpy().log, "");
  return taken.c_str();
}

void SetQuirk(const char* quirk) {
  const std::lock_guard lock(TheSpy().mutex);
  TheSpy().quirk = quirk;
}

const npukit_driver* npukit_get_driver() {
  void* library = dlopen(std::getenv("HOST_DRIVER"), RTLD_NOW);
  TheSpy().host = reinterpret_cast<decltype(&npukit_get_driver)>(dlsym(library, "npukit_get_driver"))();
  static npukit_driver table = Host();
  table.describe_device = DescribeDevice;
  table.get_extension = GetExtension;
  table.load_program = LoadProgram;
  table.prepare_kernel = PrepareKernel;
  table.launch_kernel = LaunchKernel;
  return &table;
}

#include "core/runtime/launcher.h"

#include <bit>

#include "core/runtime/cost.h"
#include "core/runtime/graph.h"
#include "core/runtime/splitter.h"
#include "core/vm/float_mode.h"
#include "core/vm/program.h"

namespace npukit::runtime {
namespace {

template <class T>
std::string_view Bytes(const T* items, size_t count) {
  return {reinterpret_cast<const char*>(items), count * sizeof(T)};
}

void Serialize(const npukit_kernel& kernel, std::string& key) {
  key.assign(kernel.name).append(1, '\0').append(Bytes(&kernel.version, 1)).append(Bytes(&kernel.operand_count, 1));
  for (const npukit_operand& operand : std::span(kernel.operands, kernel.operand_count)) {
    const size_t rank = std::max(operand.rank, 0);
    key.append(Bytes(&operand.dtype, 1)).append(Bytes(&operand.rank, 1));
    key.append(Bytes(operand.sizes, rank)).append(Bytes(operand.strides, rank));
  }
  for (const npukit_attribute& attribute : std::span(kernel.attributes, kernel.attribute_count)) {
    key.append(attribute.name).append(1, '\0').append(Bytes(&attribute.count, 1));
    key.append(Bytes(attribute.values, attribute.count));
  }
}

template <class Handle>
void Accept(Prepared<Handle>& prepared, npukit_status status, Handle* handle, void (*destroy)(Handle*),
            const char* action) {
  try {
    Check(status, action);
    // A thread may still hold it when the driver has closed.
    prepared.handle.reset(handle, [destroy](Handle* unused) { IsRunning() ? destroy(unused) : void(); });
  } catch (const Declined& declined) {
    prepared.refusal = declined.what();
  }
}

}  // namespace

std::string Launcher::MissingDType(uint32_t dtypes) const {
  const uint32_t missing = dtypes & ~device_.info.dtypes;
  return missing ? device_.label() + " has no " + std::string(vm::kDTypes[std::countr_zero(missing)].name) : "";
}

std::shared_ptr<const Executable> Launcher::Load(const Name& op, const npukit_program& program) {
  const npukit_driver& driver = device_.driver;
  return programs_.Get(Bytes(program.instructions, program.instruction_count), [&] {
    if (const std::string error = vm::Verify(program); !error.empty()) {
      throw Error(Error::kRuntime, "The program of " + op.text + " is malformed: " + error);
    }
    uint32_t dtypes = 0;
    for (const vm::Instruction& instruction : vm::Instructions(program)) {
      // Every device computes indices and conditions, whatever it can load.
      if (vm::IsAccess(instruction.opcode) || vm::IsFloat(instruction.dtype)) dtypes |= vm::Bit(instruction.dtype);
    }
    auto prepared = std::make_shared<Executable>();
    prepared->code.assign(program.instructions, program.instructions + program.instruction_count);
    (prepared->program = program).instructions = prepared->code.data();
    prepared->refusal = driver.load_program ? MissingDType(dtypes) : device_.label() + " runs no programs";
    if ((prepared->may_split = prepared->refusal.empty())) {
      npukit_executable* handle = nullptr;
      const npukit_status status = driver.load_program(device_.ordinal, &program, &handle, &prepared->traits);
      Accept(*prepared, status, handle, driver.unload_program, "load a program");
    }
    return prepared;
  });
}

bool Launcher::Launch(Stream& stream, Name& op, const npukit_program& program, const npukit_launch& launch) {
  // An op mostly launches what it did last time, and that needs neither a hash nor a lock.
  thread_local std::vector<std::pair<const Launcher*, std::shared_ptr<const Executable>>> lasts(64);
  auto& [launcher, last] = lasts[op.id % 64];
  if (launcher != this ||
      Bytes(program.instructions, program.instruction_count) != Bytes(last->code.data(), last->code.size())) {
    last = Load(op, program);
    launcher = this;
  }
  return Launch(stream, op, last, launch);
}

bool Launcher::Launch(Stream& stream, Name& op, const std::shared_ptr<const Executable>& executable,
                      npukit_launch launch) {
  if (!executable->may_split) throw Declined(executable->refusal);
  const npukit_program& program = executable->program;
  launch.id = op.id;
  if (Graph* graph = stream.capture) {
    if (!executable->refusal.empty()) CheckSplits(device_, op, program, launch);
    graph->Add({.kind = Work::kProgram,
                .op = &op,
                .executable = executable,
                .buffers = {launch.buffers, launch.buffers + program.buffer_count},
                .scalars = {launch.scalars, launch.scalars + program.scalar_count},
                .sizes = {launch.sizes, launch.sizes + launch.rank},
                .maps = {launch.maps, vm::MapOf(launch, program.map_count)},
                .parallel_rank = launch.parallel_rank});
  } else if (!TryLaunch(stream, op, *executable, launch).empty()) {
    CheckSplits(device_, op, program, launch);
    ++op.splits;
    return LaunchSplit(stream, op, program, launch);
  }
  return !executable->traits.nondeterministic;
}

std::string Launcher::TryLaunch(Stream& stream, Name& op, const Executable& executable, const npukit_launch& launch) {
  if (!executable.refusal.empty()) return executable.refusal;
  const Work work = {Work::kProgram,      op,     op, stream, {launch.buffers, executable.program.buffer_count}, {},
                     &executable.program, &launch};
  const npukit_status status = Observed(work, [&] {
    const vm::DefaultFloatMode mode;  // The driver may do the work in this thread.
    return device_.driver.launch_program(stream.handle, executable.handle.get(), &launch);
  });
  if (status.code == NPUKIT_DECLINED)
    return std::string("the driver declined to launch it: ") + (status.message ? status.message : "no reason");
  Check(status, "launch a program");
  op.launches.fetch_add(1, std::memory_order_relaxed);
  stream.Submitted(CostOf(executable.program, launch));
  return {};
}

std::shared_ptr<const Plan> Launcher::Prepare(const npukit_kernel& kernel) {
  const npukit_driver& driver = device_.driver;
  if (!driver.prepare_kernel) return nullptr;
  thread_local std::string key;
  Serialize(kernel, key);
  auto plan = plans_.Get(key, [&] {
    uint32_t dtypes = 0;
    for (const npukit_operand& operand : std::span(kernel.operands, kernel.operand_count)) {
      if (operand.rank >= 0) dtypes |= vm::Bit(operand.dtype);
    }
    auto prepared = std::make_shared<Plan>();
    prepared->name = &Intern(kernel.name);
    prepared->cost = CostOf(kernel);
    if ((prepared->refusal = MissingDType(dtypes)).empty()) {
      npukit_plan* handle = nullptr;
      const npukit_status status = driver.prepare_kernel(device_.ordinal, &kernel, &handle, &prepared->traits);
      Accept(*prepared, status, handle, driver.destroy_plan, "prepare a kernel");
    }
    return prepared;
  });
  return plan->refusal.empty() ? plan : nullptr;
}

void Launcher::Launch(Stream& stream, Name& op, const std::shared_ptr<const Plan>& plan,
                      std::span<const npukit_buffer> buffers, std::span<const npukit_scalar> scalars) {
  if (Graph* graph = stream.capture) {
    return graph->Add({.kind = Work::kKernel,
                       .op = &op,
                       .plan = plan,
                       .buffers = {buffers.begin(), buffers.end()},
                       .scalars = {scalars.begin(), scalars.end()}});
  }
  npukit_kernel_launch launch = {sizeof launch, uint32_t(scalars.size()), op.id, buffers.data(), scalars.data(), {}};
  std::unique_ptr<Block, decltype(&CachingAllocator::Free)> workspace(nullptr, CachingAllocator::Free);
  if (const uint64_t size = plan->traits.workspace_size) {
    workspace.reset(device_.allocator.Allocate(size, stream));
    launch.workspace = {workspace->segment->allocation, workspace->offset, size, NPUKIT_READ | NPUKIT_WRITE, 0};
  }
  const auto submit = [&] {
    const vm::DefaultFloatMode mode;
    return device_.driver.launch_kernel(stream.handle, plan->handle.get(), &launch);
  };
  Check(Observed({Work::kKernel, op, *plan->name, stream, buffers}, submit), "launch a kernel");
  plan->name->launches.fetch_add(1, std::memory_order_relaxed);
  stream.Submitted(plan->cost);
}

}  // namespace npukit::runtime

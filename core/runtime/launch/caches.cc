#include "core/runtime/launch/caches.h"

#include <bit>

#include "core/runtime/device/per_device.h"
#include "core/runtime/launch/bounded_cache.h"
#include "core/runtime/launch/cost.h"
#include "core/runtime/launch/handles.h"
#include "core/vm/facts.h"

namespace npukit::runtime {
namespace {

constexpr size_t kMostPrograms = 4096;
constexpr size_t kMostPlans = 1024;
// Each thread remembers the last program of about this many ops.
constexpr size_t kRememberedOps = 64;

struct Caches {
  explicit Caches(Device&) {}

  BoundedCache<LoadedProgram> programs{kMostPrograms};
  BoundedCache<Plan> plans{kMostPlans};
};

constinit PerDevice<Caches> caches;

template <class T>
std::string_view Bytes(const T* items, size_t count) {
  return {reinterpret_cast<const char*>(items), count * sizeof(T)};
}

std::string_view KeyOf(const npukit_program& program) { return Bytes(program.instructions, program.instruction_count); }

void WriteKey(const npukit_kernel& kernel, std::string& key) {
  key = kernel.name;
  key += '\0';
  key += Bytes(&kernel.version, 1);
  key += Bytes(&kernel.operand_count, 1);
  for (const npukit_operand& operand : std::span(kernel.operands, kernel.operand_count)) {
    const size_t rank = std::max(operand.rank, 0);
    key += Bytes(&operand.dtype, 1);
    key += Bytes(&operand.rank, 1);
    key += Bytes(operand.sizes, rank);
    key += Bytes(operand.strides, rank);
  }
  key += Bytes(&kernel.math_mode, 1);
  if (kernel.alignments) {
    key += Bytes(kernel.alignments, kernel.operand_count);
  }
  for (const npukit_attribute& attribute : std::span(kernel.attributes, kernel.attribute_count)) {
    key += attribute.name;
    key += '\0';
    key += Bytes(&attribute.count, 1);
    key += Bytes(attribute.values, attribute.count);
  }
}

// Empty if the device has them all.
std::string NameMissingDType(const Device& device, uint32_t dtypes) {
  const uint32_t missing = dtypes & ~device.info.dtypes;
  if (!missing) {
    return {};
  }
  return device.label() + " has no " + std::string(vm::kDTypes[std::countr_zero(missing)].name);
}

std::shared_ptr<LoadedProgram> Load(const Device& device, const Name& op, const npukit_program& program) {
  const std::string error = vm::Verify(program);
  if (!error.empty()) {
    throw Error(Error::kRuntime, "The program of " + op.text + " is malformed: " + error);
  }
  auto loaded = std::make_shared<LoadedProgram>();
  loaded->instructions.assign(program.instructions, program.instructions + program.instruction_count);
  loaded->program = program;
  loaded->program.instructions = loaded->instructions.data();
  loaded->program.name = op.text.c_str();

  const npukit_driver& driver = device.driver;
  if (!driver.load_program) {
    loaded->refusal = device.label() + " runs no programs";
    return loaded;
  }
  loaded->refusal = NameMissingDType(device, vm::ProgramFacts(program).required_dtypes);
  if (!loaded->refusal.empty()) {
    return loaded;
  }
  loaded->may_split = true;
  npukit_executable* handle = nullptr;
  const npukit_status status = driver.load_program(device.ordinal, &loaded->program, &handle, &loaded->traits);
  loaded->refusal = RefusalIn(status, "load a program");
  if (loaded->refusal.empty()) {
    loaded->handle = Own(handle, driver.unload_program);
  }
  return loaded;
}

std::shared_ptr<Plan> Prepare(const Device& device, const npukit_kernel& kernel) {
  uint32_t dtypes = 0;
  for (const npukit_operand& operand : std::span(kernel.operands, kernel.operand_count)) {
    if (operand.rank >= 0) {
      dtypes |= vm::Bit(operand.dtype);
    }
  }
  auto plan = std::make_shared<Plan>();
  plan->kernel = &Intern(kernel.name);
  plan->cost = CostOf(kernel);
  plan->refusal = NameMissingDType(device, dtypes);
  if (!plan->refusal.empty()) {
    return plan;
  }
  npukit_plan* handle = nullptr;
  const npukit_status status = device.driver.prepare_kernel(device.ordinal, &kernel, &handle, &plan->traits);
  plan->refusal = RefusalIn(status, "prepare a kernel");
  if (plan->refusal.empty()) {
    plan->handle = Own(handle, device.driver.destroy_plan);
  }
  return plan;
}

}  // namespace

std::shared_ptr<const LoadedProgram> LoadProgram(Device& device, const Name& op, const npukit_program& program) {
  return caches.Of(device).programs.Get(KeyOf(program), [&] { return Load(device, op, program); });
}

// An op mostly launches what it did last time, and finding that needs neither a hash nor a lock.
const LoadedProgram& LoadProgramAgain(Device& device, const Name& op, const npukit_program& program) {
  struct Remembered {
    const Device* device = nullptr;
    std::shared_ptr<const LoadedProgram> loaded;
  };
  thread_local std::vector<Remembered> remembered(kRememberedOps);
  Remembered& last = remembered[op.id % kRememberedOps];
  if (last.device != &device || KeyOf(last.loaded->program) != KeyOf(program)) {
    last.loaded = LoadProgram(device, op, program);
    last.device = &device;
  }
  return *last.loaded;
}

std::shared_ptr<const Plan> PrepareKernel(Device& device, const npukit_kernel& kernel) {
  if (!device.driver.prepare_kernel) {
    return nullptr;
  }
  thread_local std::string key;
  WriteKey(kernel, key);
  auto plan = caches.Of(device).plans.Get(key, [&] { return Prepare(device, kernel); });
  return plan->refusal.empty() ? plan : nullptr;
}

size_t CountCachedPrograms(Device& device) { return caches.Of(device).programs.size(); }

size_t CountCachedPlans(Device& device) { return caches.Of(device).plans.size(); }

}  // namespace npukit::runtime

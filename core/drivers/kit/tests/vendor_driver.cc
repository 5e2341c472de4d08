// A driver as a vendor would write it with the kit. Tier 0 is the template's, programs run on the reference
// interpreter, and its one named kernel is a float32 matmul.
#include <vector>

#include "core/drivers/kit/binary_cache.h"
#include "core/drivers/kit/kernel_parser.h"
#include "core/drivers/kit/programs.h"
#include "core/vm/interpreter.h"

namespace kit = npukit::kit;
namespace vm = npukit::vm;
using npukit::kernels::Matmul;

extern "C" const npukit_driver* npukit_template_driver();

// As the template defines it.
struct npukit_allocation {
  char* bytes;
  uint64_t size;
};

struct npukit_executable {
  std::vector<vm::Instruction> code;
  npukit_program program;
};

struct npukit_plan : kit::Parsed<Matmul> {
  using Parsed::Parsed;
};

namespace {

npukit_fault first_fault;

std::byte* AddressOf(const npukit_buffer& buffer) {
  return buffer.allocation ? reinterpret_cast<std::byte*>(buffer.allocation->bytes) + buffer.offset : nullptr;
}

void TakeFault(uint32_t, npukit_fault* out_fault) {
  *out_fault = first_fault;
  first_fault = {};
}

void LoadProgram(uint32_t, const npukit_program* program, npukit_executable** out_executable, npukit_traits*) {
  kit::CheckProgram(*program);
  kit::DeclineUnless(!kit::ProgramFacts(*program).has_atomics, "the chip has no atomics");
  // The text stands in for a compiler's output.
  static kit::BinaryCache cache(kit::CacheFolder("vendor"));
  const std::string source = vm::Print(*program);
  if (!cache.Read(source)) {
    cache.Write(source, "compiled " + source);
  }
  const auto code = vm::Instructions(*program);
  auto* executable = new npukit_executable{{code.begin(), code.end()}, *program};
  executable->program.instructions = executable->code.data();
  *out_executable = executable;
}

void LaunchProgram(npukit_stream*, npukit_executable* executable, const npukit_launch* launch) {
  const npukit_program& program = executable->program;
  kit::CheckLaunch(program, *launch);
  const kit::MergedSpace space(*launch, int(program.map_count));
  std::vector<int64_t> maps;
  for (int map = 0; map < int(program.map_count); ++map) {
    maps.push_back(vm::MapOf(*launch, map)[0]);
    maps.insert(maps.end(), space.strides[map], space.strides[map] + space.rank);
  }
  npukit_launch merged = *launch;
  merged.rank = space.rank;
  merged.parallel_rank = space.parallel_rank;
  merged.sizes = space.sizes;
  merged.maps = maps.data();
  std::vector<std::byte*> memory;
  for (const npukit_buffer& buffer : std::span(launch->buffers, program.buffer_count)) {
    memory.push_back(AddressOf(buffer));
  }
  const npukit_fault fault = vm::Interpret(program, merged, memory.data());
  if (first_fault.kind == NPUKIT_NO_FAULT) {
    first_fault = fault;
  }
}

void PrepareKernel(uint32_t, const npukit_kernel* kernel, npukit_plan** out_plan, npukit_traits*) {
  const npukit_plan plan(*kernel);
  for (const kit::Operand& operand : plan.operands) {
    kit::DeclineUnless(!operand.present || operand.dtype == NPUKIT_FLOAT32, "the chip has only float32");
  }
  kit::DeclineUnless(plan.attributes.epilogue == NPUKIT_EPILOGUE_NONE, "the chip has no epilogue");
  *out_plan = new npukit_plan(plan);
}

void LaunchKernel(npukit_stream*, npukit_plan* plan, const npukit_kernel_launch* launch) {
  plan->CheckLaunch(*launch, 0);
  const kit::Sizes& out = plan->SizesOf(Matmul::kOut, 3);
  const int64_t depth = plan->SizesOf(Matmul::kA, 3)[2];
  for (int64_t batch = 0; batch < out[0]; ++batch) {
    const auto at = [&](int operand, int64_t row, int64_t column) -> float& {
      const kit::Sizes& strides = plan->operands[operand].strides;
      auto* elements = reinterpret_cast<float*>(AddressOf(launch->buffers[operand]));
      return elements[batch * strides[0] + row * strides[1] + column * strides[2]];
    };
    for (int64_t row = 0; row < out[1]; ++row) {
      for (int64_t column = 0; column < out[2]; ++column) {
        double sum = 0;
        for (int64_t i = 0; i < depth; ++i) {
          sum += double(at(Matmul::kA, row, i)) * at(Matmul::kB, i, column);
        }
        const double bias = plan->operands[Matmul::kBias].present ? at(Matmul::kBias, row, column) : 0;
        at(Matmul::kOut, row, column) = float(plan->attributes.alpha * sum + plan->attributes.beta * bias);
      }
    }
  }
}

npukit_driver MakeTable() {
  npukit_driver table = *npukit_template_driver();
  table.take_fault = kit::Entry<TakeFault>;
  table.load_program = kit::Entry<LoadProgram>;
  table.unload_program = kit::Delete;
  table.launch_program = kit::Entry<LaunchProgram>;
  table.prepare_kernel = kit::Entry<PrepareKernel>;
  table.destroy_plan = kit::Delete;
  table.launch_kernel = kit::Entry<LaunchKernel>;
  return table;
}

}  // namespace

const npukit_driver* npukit_get_driver() {
  static const npukit_driver table = MakeTable();
  return &table;
}

#include "core/drivers/opencl/compiled_program.h"

#include "core/drivers/opencl/compiler.h"

namespace npukit::opencl {
namespace {

constexpr uint32_t kWideDTypes = vm::Bit(NPUKIT_INT64) | vm::Bit(NPUKIT_FLOAT64);

struct GeneratedKernel : codegen::Kernel {
  explicit GeneratedKernel(Owned<cl_kernel> handle) : handle(std::move(handle)) {}

  const Owned<cl_kernel> handle;
  std::mutex mutex;  // A kernel holds its arguments until it is queued.
};

// A dispatch with its arguments. It owns them, since it may wait in a backlog.
struct KernelCall {
  KernelCall(const Device& device, const codegen::Dispatch& dispatch, const npukit_kernel_launch& launch)
      : kernel(std::static_pointer_cast<GeneratedKernel>(dispatch.kernel)),
        words(dispatch.word_count()),
        group_size(device.group_size),
        items(dispatch.groups * group_size) {
    dispatch.WriteWords(launch, words.data());
    if (dispatch.variant.has_table) {
      table = device.NewBuffer(words.size() * sizeof(int64_t), words.data());
    }
    for (size_t i = 0; i < dispatch.buffers().size(); ++i) {
      const npukit_buffer buffer = dispatch.BufferAt(launch, i);
      buffers.push_back(BufferOf(buffer.allocation, buffer.offset, buffer.extent));
    }
  }

  void Enqueue(cl_command_queue queue, cl_mem fault) const {
    const cl_kernel handle = kernel->handle.get();
    const auto bind = [&](size_t index, cl_mem buffer) {
      Check(cl.SetKernelArg(handle, index, sizeof(cl_mem), &buffer), "buffer argument");
    };
    const std::lock_guard lock(kernel->mutex);
    if (table) {
      bind(0, table.get());
    } else {
      Check(cl.SetKernelArg(handle, 0, words.size() * sizeof(int64_t), words.data()), "kernel argument");
    }
    bind(1, fault);
    for (size_t i = 0; i < buffers.size(); ++i) {
      bind(2 + i, buffers[i]);
    }
    Check(cl.EnqueueNDRangeKernel(queue, handle, 1, nullptr, &items, &group_size, 0, nullptr, nullptr), "launch");
  }

  std::shared_ptr<GeneratedKernel> kernel;
  std::vector<int64_t> words;
  Owned<cl_mem> table;  // Holds the words, if they are too many for an argument.
  std::vector<cl_mem> buffers;
  size_t group_size;
  size_t items;
};

codegen::Target TargetOf(const Device& device) {
  return {.dialect = &codegen::kOpenCl,
          .group_size = int(device.group_size),
          .compute_units = device.info.compute_units,
          .most_groups = int64_t(device.most_items / device.group_size),
          .most_argument_bytes = device.most_argument_bytes};
}

}  // namespace

CompiledProgram::CompiledProgram(const Device& device, const npukit_program& program)
    : Program(program, TargetOf(device),
              [&device](const codegen::Source& source) {
                return std::make_shared<GeneratedKernel>(Compile(device, source.text, source.name));
              }),
      device_(device) {
  DeclineUnless((facts().dtypes & ~device.info.dtypes) == 0, "the device has no float64");
  DeclineUnless(device.has_wide_atomics || (facts().atomic_dtypes & kWideDTypes) == 0,
                "the device has no atomics of 64 bits");
}

void CompiledProgram::Launch(Stream& stream, const codegen::Binding& binding,
                             const npukit_kernel_launch& launch) const {
  binding.CheckLaunch(launch);
  Submit(stream, binding, launch, nullptr);
}

void CompiledProgram::Launch(Stream& stream, const npukit_launch& launch) {
  const codegen::Binding binding = Bind(launch);
  const uint64_t size = binding.workspace_size;
  npukit_allocation workspace = {device_, size > 0 ? device_.NewBuffer(size) : nullptr, size};
  Submit(stream, binding, AsBound(launch, *this, {&workspace, 0, size, NPUKIT_READ | NPUKIT_WRITE, 0}),
         workspace.buffer);
}

void CompiledProgram::Submit(Stream& stream, const codegen::Binding& binding, const npukit_kernel_launch& launch,
                             const Owned<cl_mem>& workspace) const {
  std::vector<KernelCall> calls;
  calls.reserve(binding.dispatches.size());
  for (const codegen::Dispatch& dispatch : binding.dispatches) {
    calls.emplace_back(device_, dispatch, launch);
  }
  auto enqueue = [calls = std::move(calls), workspace](cl_command_queue queue, cl_mem fault) {
    for (const KernelCall& call : calls) {
      call.Enqueue(queue, fault);
    }
  };
  stream.Submit({.enqueue = std::move(enqueue), .may_fault = facts().may_fault, .launch_id = launch.id});
}

}  // namespace npukit::opencl

#include "core/drivers/cuda/compiled_program.h"

namespace npukit::cuda {
namespace {

constexpr int kBlockSize = 256;
constexpr size_t kMostParameterBytes = 32764;  // Since CUDA 12.1, from Volta on.
constexpr size_t kMostParameterBytesBefore = 4096;

static_assert(codegen::kLargestWorkspace <= Stream::kScratchSize);

struct GeneratedKernel : codegen::Kernel {
  explicit GeneratedKernel(const cuda::Kernel& compiled) : compiled(compiled) {}

  const cuda::Kernel compiled;
};

}  // namespace

codegen::Target TargetFor(int compute_capability, int multiprocessors, int driver_version) {
  const bool takes_many = compute_capability >= 70 && driver_version >= 12010;
  return {.dialect = &codegen::kCuda,
          .group_size = kBlockSize,
          .compute_units = multiprocessors,
          .most_groups = INT32_MAX,
          .most_argument_bytes = takes_many ? kMostParameterBytes : kMostParameterBytesBefore};
}

CompiledProgram::CompiledProgram(const Device& device, const npukit_program& program)
    : Program(program, TargetFor(device.compute_capability, device.multiprocessors, cu.version),
              [&device](const codegen::Source& source) {
                return std::make_shared<GeneratedKernel>(Compile(device, source.text, source.name));
              }),
      device_(device),
      buffer_count_(program.buffer_count) {}

CompiledProgram::Addresses CompiledProgram::AddressesOf(const Stream& stream, const npukit_buffer* buffers) const {
  if (&stream.device != &device_) {
    throw Failure(NPUKIT_INVALID, "a program was launched on another device than its own");
  }
  Addresses addresses;
  for (uint32_t slot = 0; slot < buffer_count_; ++slot) {
    addresses.push_back(AddressOf(device_, buffers[slot]));
  }
  return addresses;
}

void CompiledProgram::Launch(Stream& stream, const codegen::Binding& binding,
                             const npukit_kernel_launch& launch) const {
  binding.CheckLaunch(launch);
  const CUdeviceptr workspace = binding.workspace_size > 0 ? AddressOf(device_, launch.workspace) : 0;
  Queue(stream, binding, launch, AddressesOf(stream, launch.buffers), workspace);
}

void CompiledProgram::Launch(Stream& stream, const npukit_launch& launch) {
  const codegen::Binding binding = Bind(launch);
  const CUdeviceptr workspace = binding.workspace_size > 0 ? stream.scratch() : 0;
  Queue(stream, binding, AsBound(launch, *this, {}), AddressesOf(stream, launch.buffers), workspace);
}

void CompiledProgram::Queue(Stream& stream, const codegen::Binding& binding, const npukit_kernel_launch& launch,
                            std::span<const CUdeviceptr> addresses, CUdeviceptr workspace) {
  const CUdeviceptr fault = stream.fault_record();
  for (const codegen::Dispatch& dispatch : binding.dispatches) {
    int64_t words[kMostParameterBytes / sizeof(int64_t)];
    dispatch.WriteWords(launch, words);
    Addresses pointers;
    vm::FixedVector<Argument, 2 + NPUKIT_MAX_BUFFERS> arguments;
    arguments.push_back({words, dispatch.word_count() * sizeof(int64_t)});
    arguments.push_back({&fault, sizeof fault});
    for (const codegen::BufferOrigin& buffer : dispatch.buffers()) {
      const bool is_workspace = buffer.slot == codegen::BufferOrigin::kWorkspace;
      const CUdeviceptr& pointer =
          pointers.push_back(is_workspace ? workspace + buffer.offset : addresses[buffer.slot]);
      arguments.push_back({&pointer, sizeof pointer});
    }
    const Geometry geometry = {.grid = {uint32_t(dispatch.groups), 1, 1}, .block = {kBlockSize, 1, 1}};
    stream.Launch(launch.id, static_cast<const GeneratedKernel&>(*dispatch.kernel).compiled, geometry, arguments);
  }
}

}  // namespace npukit::cuda

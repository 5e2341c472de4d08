#include "core/drivers/cuda/pointwise_pass.h"

namespace npukit::cuda {
namespace {

// Plans are many, and their programs are few.
CompiledProgram& SharedProgram(const Device& device, const npukit_program& program) {
  static std::mutex mutex;
  // Never destroyed: at exit, other threads may still be in a call.
  static auto& programs = *new std::map<std::pair<const Device*, std::string>, CompiledProgram>;
  const auto bytes = std::as_bytes(vm::Instructions(program));
  const std::string key(reinterpret_cast<const char*>(bytes.data()), bytes.size());
  const std::lock_guard lock(mutex);
  return programs.try_emplace({&device, key}, device, program).first->second;
}

// Only their alignments are real.
std::vector<npukit_buffer> StandIns(const std::vector<PointwisePass::Operand>& operands) {
  std::vector<npukit_buffer> buffers;
  buffers.reserve(operands.size());
  for (const PointwisePass::Operand& operand : operands) {
    buffers.push_back({nullptr, operand.alignment, INT64_MAX, NPUKIT_READ | NPUKIT_WRITE, 0});
  }
  return buffers;
}

codegen::Binding BindPointwise(CompiledProgram& program, const std::vector<int64_t>& sizes,
                               const std::vector<PointwisePass::Operand>& operands, const npukit_buffer* buffers) {
  std::vector<int64_t> maps;
  for (const PointwisePass::Operand& operand : operands) {
    maps.push_back(0);
    maps.insert(maps.end(), operand.strides.begin(), operand.strides.end());
  }
  const auto rank = uint16_t(sizes.size());
  return program.Bind({sizeof(npukit_launch), rank, rank, 0, sizes.data(), maps.data(), buffers, nullptr});
}

}  // namespace

PointwisePass::PointwisePass(const Device& device, const npukit_program& program, const std::vector<int64_t>& sizes,
                             const std::vector<Operand>& operands)
    : buffers_(StandIns(operands)),
      binding_(BindPointwise(SharedProgram(device, program), sizes, operands, buffers_.data())) {}

void PointwisePass::Launch(Stream& stream, uint64_t launch_id, std::span<const CUdeviceptr> addresses,
                           std::span<const npukit_scalar> scalars) const {
  const npukit_kernel_launch launch = {sizeof launch,   uint32_t(scalars.size()), launch_id,
                                       buffers_.data(), scalars.data(),           {}};
  CompiledProgram::Queue(stream, binding_, launch, addresses, 0);
}

}  // namespace npukit::cuda

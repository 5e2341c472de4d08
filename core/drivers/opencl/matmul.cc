#include "core/drivers/opencl/matmul.h"

#include <cmath>
#include <map>

namespace npukit::opencl {
namespace {

using enum kernels::Matmul::OperandIndex;

// Plans are many, and their programs are few.
std::shared_ptr<CompiledProgram> Shared(const Device& device, const vm::Builder& code) {
  static std::mutex mutex;
  static auto& loaded = *new std::map<std::pair<const Device*, std::string>, std::shared_ptr<CompiledProgram>>;
  std::lock_guard lock(mutex);
  auto& program = loaded[{&device, vm::Print(code.program())}];
  if (!program) {
    program = std::make_shared<CompiledProgram>(device, code.program());
  }
  return program;
}

}  // namespace

Matmul::Matmul(const Device& device, const kit::Parsed<kernels::Matmul>& request) : beta_(request.attributes.beta) {
  const npukit_epilogue epilogue = request.attributes.epilogue;
  const bool has_bias = request.operands[kBias].present;
  const auto operand = [&](size_t index) {
    const kit::Sizes& sizes = request.SizesOf(index, 3);
    const kit::Sizes& strides = request.operands[index].strides;
    const vm::DType dtype = request.operands[index].dtype;
    DeclineUnless(vm::IsFloat(dtype), "CLBlast multiplies only floats");
    DeclineUnless(device.info.dtypes & vm::Bit(dtype), "the device has no float64");
    return Matrices{dtype, {sizes[0], sizes[1], sizes[2]}, {strides[0], strides[1], strides[2]}};
  };
  const Matrices out = operand(kOut);
  const Matrices a = operand(kA);
  const Matrices b = operand(kB);
  DeclineUnless(out.sizes[1] > 1 && out.sizes[2] > 1, "a program multiplies by a vector as fast");
  for (const Matrices& matrices : {out, a, b}) {
    const auto& [sizes, strides] = std::pair{matrices.sizes, matrices.strides};
    const int64_t reach =
        std::max(sizes[0] * sizes[1] * sizes[2], sizes[0] * strides[0] + sizes[1] * strides[1] + sizes[2] * strides[2]);
    DeclineUnless(reach < INT32_MAX, "CLBlast counts elements in 32 bits");
  }
  type_ = vm::ValueType(a.dtype);
  if (has_bias) bias_ = operand(kBias);
  sides_ = {Arrange(out, has_bias || epilogue || out.strides[2] != 1 ||
                             (out.sizes[0] > 1 && out.strides[0] < out.sizes[1] * out.strides[1])),
            Arrange(a, false), Arrange(b, false)};
  gemm_ = {.is_double = type_ == NPUKIT_FLOAT64,
           .batches = size_t(out.sizes[0]),
           .rows = size_t(out.sizes[1]),
           .columns = size_t(out.sizes[2]),
           .depth = size_t(a.sizes[2]),
           .alpha = request.attributes.alpha,
           .matrices = {sides_[0].ForGemm(), sides_[1].ForGemm(), sides_[2].ForGemm()}};
  scratch_size_ = gemm_.ScratchSize(device);
  workspace_size += scratch_size_;
  // Padding makes a long and thin product many times as large.
  DeclineUnless(workspace_size <= device.info.largest_allocation, "CLBlast's copies would not fit in an allocation");

  for (Side& side : sides_) {
    if (side.extent == 0) continue;
    const bool finishes = &side == &sides_[0];
    vm::Builder code;
    vm::Value x = code.Load({0, 0, finishes ? type_ : side.given.dtype});
    if (finishes && has_bias) {
      const vm::Value bias = code.Load({2, 2, bias_.dtype});
      x = fma(bias, code.Argument(0, type_), x);
    }
    if (finishes && epilogue == NPUKIT_EPILOGUE_RELU) x = maximum(x, 0);
    if (finishes && epilogue == NPUKIT_EPILOGUE_GELU) x = x * fma(vm::Apply(NPUKIT_OP_ERF, x * M_SQRT1_2), 0.5, 0.5);
    code.Store({1, 1, finishes ? side.given.dtype : type_}, x);
    side.program = Shared(device, code);
  }
}

Matmul::Side Matmul::Arrange(const Matrices& given, bool must_convert) {
  const auto [batches, rows, columns] = given.sizes;
  const auto [_, down, across] = given.strides;
  if (given.dtype == type_ && !must_convert) {
    if (across == 1 && down >= columns) return {given, given, false, nullptr};
    if (down == 1 && across >= rows) return {given, given, true, nullptr};
  }
  const uint64_t extent = batches * rows * columns * vm::SizeOf(type_), offset = workspace_size;
  workspace_size += (extent + 255) / 256 * 256;
  return {given, {type_, given.sizes, {rows * columns, columns, 1}}, false, nullptr, offset, extent};
}

Gemm::Matrix Matmul::Side::ForGemm() const {
  return {.leading = size_t(used.strides[transposed ? 2 : 1]),
          .batch_stride = size_t(used.strides[0]),
          .transposed = transposed};
}

void Matmul::Launch(Stream& stream, const npukit_kernel_launch& launch) const {
  if (launch.workspace.extent < workspace_size) throw Failure(NPUKIT_INVALID, "the workspace is too small");
  std::array<npukit_buffer, 3> used;
  for (int i = 0; i < 3; ++i) {
    const npukit_buffer spare = {launch.workspace.allocation, launch.workspace.offset + sides_[i].offset,
                                 sides_[i].extent, NPUKIT_READ | NPUKIT_WRITE, 0};
    used[i] = sides_[i].program ? spare : launch.buffers[i];
  }
  const auto convert = [&](int i) {
    const Side& side = sides_[i];
    if (!side.program) return;
    std::vector<int64_t> maps;
    for (const Matrices& matrices : {i ? side.given : side.used, i ? side.used : side.given, bias_})
      maps.insert(maps.end(), {0, matrices.strides[0], matrices.strides[1], matrices.strides[2]});
    const npukit_buffer buffers[] = {i ? launch.buffers[i] : used[i], i ? used[i] : launch.buffers[i],
                                     bias_.sizes[0] ? launch.buffers[kBias] : npukit_buffer{}};
    const vm::Scalar beta = vm::FloatScalar(type_, beta_);
    side.program->Launch(
        stream, {sizeof(npukit_launch), 3, 3, launch.id, side.given.sizes.data(), maps.data(), buffers, &beta});
  };
  const npukit_buffer scratch = {launch.workspace.allocation, launch.workspace.offset + workspace_size - scratch_size_,
                                 scratch_size_, NPUKIT_READ | NPUKIT_WRITE, 0};
  convert(1);
  convert(2);
  gemm_.Launch(stream, launch.id, used, scratch);
  convert(0);
}

}  // namespace npukit::opencl

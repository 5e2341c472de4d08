#include "core/drivers/cuda/tests/kernels/planned.h"

#include <cstring>
#include <sstream>

namespace npukit::cuda::tests {
namespace {

using conformance::Bytes;
using conformance::Expect;
using conformance::ExpectCode;

constexpr std::byte kUnset{0xFF};

Numbers RowMajorStrides(const Numbers& sizes) {
  Numbers strides(sizes.size());
  std::exclusive_scan(sizes.rbegin(), sizes.rend(), strides.rbegin(), int64_t{1}, std::multiplies());
  return strides;
}

const npukit_driver& OpenDriver() {
  const npukit_driver& driver = *npukit_get_driver();
  npukit_options options{};
  options.struct_size = sizeof options;
  options.devices = 1;
  options.threads = 1;
  uint32_t count = 0;
  ExpectCode(NPUKIT_OK, driver.open(&options, &count), "open");
  std::atexit(driver.close);
  return driver;
}

// Fails if `after` differs from `before` anywhere but in the tensor's elements.
void ExpectSameGaps(const Tensor& before, Bytes after) {
  const int size = vm::SizeOf(before.dtype);
  conformance::ForEachIndex(before.sizes, [&](const Numbers& at) {
    const int64_t offset = before.Offset(at) * size;
    std::memcpy(&after[offset], &before.bytes[offset], size);
  });
  Expect(after == before.bytes, "an output was written between its elements");
}

}  // namespace

Session& TheSession() {
  static Session session(OpenDriver(), {});
  return session;
}

Tensor::Tensor(DType dtype, const Numbers& sizes, const Numbers& strides) : Array{dtype, sizes, strides, {}} {
  Numbers last = sizes;
  for (int64_t& index : last) {
    --index;
  }
  bytes.assign((Offset(last) + 1) * vm::SizeOf(dtype), kUnset);
}

Tensor::Tensor(DType dtype, const Numbers& sizes) : Tensor(dtype, sizes, RowMajorStrides(sizes)) {}

void Tensor::Set(int64_t offset, double value) {
  vm::WriteElement(dtype, vm::Cast({.f64 = value}, NPUKIT_FLOAT64, dtype), &bytes[offset * vm::SizeOf(dtype)]);
}

std::string Describe(const Tensors& tensors) {
  std::ostringstream text;
  for (const Tensor* tensor : tensors) {
    if (!tensor) {
      continue;
    }
    text << "\n" << vm::kDTypes[tensor->dtype].name << ", aligned to " << tensor->alignment << ", size:stride";
    for (size_t dimension = 0; dimension < tensor->sizes.size(); ++dimension) {
      text << " " << tensor->sizes[dimension] << ":" << tensor->strides[dimension];
    }
  }
  return text.str();
}

Planned::Planned(const kernels::Request& request, const Tensors& tensors, uint32_t math_mode)
    : output_count_(request.schema.output_count) {
  std::vector<npukit_operand> operands(tensors.size(), kernels::kAbsentOperand);
  std::vector<uint32_t> alignments(tensors.size(), NPUKIT_VECTOR_BYTES);
  for (size_t i = 0; i < tensors.size(); ++i) {
    if (const Tensor* tensor = tensors[i]) {
      operands[i] = {tensor->dtype, int32_t(tensor->sizes.size()), tensor->sizes.data(), tensor->strides.data()};
      alignments[i] = tensor->alignment;
    }
  }
  const npukit_driver& driver = TheSession().driver;
  const npukit_kernel kernel = request.With(operands, alignments.data(), math_mode);
  npukit_plan* made = nullptr;
  traits.struct_size = sizeof traits;
  const npukit_status status = driver.prepare_kernel(0, &kernel, &made, &traits);
  code = npukit_code(status.code);
  message = status.message ? status.message : "";
  if (code == NPUKIT_OK) {
    plan_.reset(made, driver.destroy_plan);
  }
}

Planned::Run::Run(const Planned& planned, const Tensors& tensors)
    : buffers(tensors.size()),
      planned_(planned),
      tensors_(tensors),
      guarded_(tensors.size()),
      guarded_workspace_(TheSession(), Bytes(planned.traits.workspace_size, kUnset), TheSession().info.alignment,
                         NPUKIT_READ | NPUKIT_WRITE) {
  ExpectCode(NPUKIT_OK, {planned.code, planned.message.c_str()}, "prepare_kernel");
  workspace = guarded_workspace_.buffer;
  for (size_t i = 0; i < tensors.size(); ++i) {
    if (!tensors[i]) {
      continue;
    }
    const uint32_t access = i < planned.output_count_ ? NPUKIT_WRITE : NPUKIT_READ;
    const size_t first = std::ranges::find(tensors, tensors[i]) - tensors.begin();
    if (first == i) {
      guarded_[i].emplace(TheSession(), tensors[i]->bytes, tensors[i]->alignment, access);
    }
    buffers[i] = guarded_[first]->buffer;
    buffers[i].access = access;
  }
}

npukit_kernel_launch Planned::Run::arguments() const {
  return {sizeof(npukit_kernel_launch), 0, 1, buffers.data(), nullptr, workspace};
}

npukit_status Planned::Run::Launch(npukit_stream* stream) const {
  const npukit_kernel_launch launch = arguments();
  return TheSession().driver.launch_kernel(stream, planned_.plan_.get(), &launch);
}

void Planned::Run::Finish() const {
  guarded_workspace_.Read("the workspace");
  for (size_t i = 0; i < tensors_.size(); ++i) {
    if (!guarded_[i]) {
      continue;
    }
    const Bytes now = guarded_[i]->Read("operand " + std::to_string(i));
    if (i < planned_.output_count_) {
      ExpectSameGaps(*tensors_[i], now);
      tensors_[i]->bytes = now;
    }
  }
}

void Planned::RunOnce(const Tensors& tensors) const {
  const Run run(*this, tensors);
  ExpectCode(NPUKIT_OK, run.Launch(TheSession().stream.get()), "launch_kernel");
  run.Finish();
}

void Planned::RunInGraph(const Tensors& first, const Tensors& second) const {
  const Session& session = TheSession();
  const auto& graphs = *static_cast<const npukit_graphs*>(session.driver.get_extension("graphs"));
  const Run first_run(*this, first);
  const Run second_run(*this, second);
  npukit_kernel_launch launch = first_run.arguments();
  const npukit_command command = {NPUKIT_COMMAND_KERNEL, 0, nullptr, plan_.get(), &launch};
  npukit_graph* made = nullptr;
  ExpectCode(NPUKIT_OK, graphs.create_graph(0, &command, 1, &made), "create_graph");
  const std::shared_ptr<npukit_graph> graph(made, graphs.destroy_graph);
  ExpectCode(NPUKIT_OK, graphs.launch_graph(session.stream.get(), made), "launch_graph");

  launch = second_run.arguments();
  const uint32_t changed = 0;
  ExpectCode(NPUKIT_OK, graphs.update_graph(made, &command, &changed, 1), "update_graph");
  ExpectCode(NPUKIT_OK, graphs.launch_graph(session.stream.get(), made), "launch_graph");
  first_run.Finish();
  second_run.Finish();
}

}  // namespace npukit::cuda::tests

#include "core/drivers/cuda/dnn/tests/harness.h"

#include "core/drivers/cuda/tests/doubles/hooks.h"

namespace npukit::conformance {

const npukit_driver& OpenDriver() {
  static const npukit_driver* const driver = [] {
    const npukit_options options = {sizeof options, 1, 1, 0, nullptr, 0, 0};
    uint32_t count = 0;
    ExpectCode(NPUKIT_OK, npukit_get_driver()->open(&options, &count), "open");
    std::atexit(npukit_get_driver()->close);
    return npukit_get_driver();
  }();
  return *driver;
}

Numbers StridesInOrder(const Numbers& sizes, const Numbers& order) {
  Numbers strides(sizes.size());
  int64_t step = 1;
  for (auto d = order.rbegin(); d != order.rend(); ++d) {
    strides[*d] = step;
    step *= sizes[*d];
  }
  return strides;
}

Numbers RowMajor(const Numbers& sizes) {
  Numbers order(sizes.size());
  std::iota(order.begin(), order.end(), 0);
  return StridesInOrder(sizes, order);
}

Numbers ChannelsLast(const Numbers& sizes) {
  Numbers order(sizes.size());
  std::iota(order.begin(), order.end(), 0);
  std::rotate(order.begin() + 1, order.begin() + 2, order.end());
  return StridesInOrder(sizes, order);
}

void SetElement(Array& array, const Numbers& indices, double value) {
  vm::WriteElement(array.dtype, vm::Cast({.f64 = value}, NPUKIT_FLOAT64, array.dtype),
                   &array.bytes[array.Offset(indices) * vm::SizeOf(array.dtype)]);
}

uint64_t OwnKernelCount() { return cuda::doubles::CountCalls("cuLaunchKernel"); }

CudnnVersion::CudnnVersion(int version) { setenv("CUDNN_DOUBLE_VERSION", std::to_string(version).c_str(), 1); }

CudnnVersion::~CudnnVersion() { unsetenv("CUDNN_DOUBLE_VERSION"); }

Planned::Planned(const Session& session, const kernels::Request& request, const std::vector<const Array*>& arrays) {
  std::vector<npukit_operand> operands;
  operands.reserve(arrays.size());
  for (const Array* array : arrays) {
    operands.push_back(
        array ? npukit_operand{array->dtype, int32_t(array->sizes.size()), array->sizes.data(), array->strides.data()}
              : kernels::kAbsentOperand);
  }
  const std::vector<uint32_t> alignments(arrays.size(), NPUKIT_VECTOR_BYTES);
  const npukit_kernel kernel = request.With(operands, alignments.data(), 0);
  npukit_plan* prepared = nullptr;
  const npukit_status status = session.driver.prepare_kernel(0, &kernel, &prepared, &traits);
  code = status.code;
  if (code == NPUKIT_OK) {
    plan.reset(prepared, session.driver.destroy_plan);
  } else {
    message = status.message;
  }
}

bool Planned::IsDeclinedFor(const std::string& text) const {
  return code == NPUKIT_DECLINED && message.find(text) != std::string::npos;
}

Operands::Operands(const Session& session, const Planned& planned, const kernels::Request& request,
                   const std::vector<const Array*>& arrays)
    : scalars(request.scalars().begin(), request.scalars().end()),
      workspace(PoisonedWorkspace(session, planned.traits.workspace_size)) {
  for (size_t i = 0; i < arrays.size(); ++i) {
    const uint32_t access = i < request.schema.output_count ? NPUKIT_WRITE : NPUKIT_READ;
    guarded.emplace_back(session, arrays[i] ? arrays[i]->bytes : Bytes(), NPUKIT_VECTOR_BYTES, access);
    buffers.push_back(arrays[i] ? guarded.back().buffer : npukit_buffer{});
  }
  launch = {sizeof launch, uint32_t(scalars.size()), 7, buffers.data(), scalars.data(), workspace.buffer};
}

}  // namespace npukit::conformance

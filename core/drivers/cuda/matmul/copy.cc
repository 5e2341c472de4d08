#include "core/drivers/cuda/matmul/copy.h"

#include <cmath>

#include "core/vm/builder.h"

namespace npukit::cuda::matmul {
namespace {

vm::Value ApplyEpilogue(npukit_epilogue epilogue, vm::Value x) {
  switch (epilogue) {
    case NPUKIT_EPILOGUE_RELU: return maximum(x, 0);
    case NPUKIT_EPILOGUE_GELU: return x * fma(vm::Apply(NPUKIT_OP_ERF, x * M_SQRT1_2), 0.5, 0.5);
    default: return x;
  }
}

PointwisePass::Operand OperandOf(const Matrices& matrices) {
  return {{matrices.batch_stride, matrices.row_stride, matrices.column_stride}, matrices.alignment};
}

PointwisePass PassOf(const Device& device, const Matrices& to, const Matrices& from, npukit_epilogue epilogue) {
  vm::Builder code;
  code.Store({0, 0, to.dtype}, ApplyEpilogue(epilogue, code.Load({1, 1, from.dtype})));
  const int64_t distinct_batches = to.batch_stride == 0 ? 1 : to.batches;
  return {device, code.program(), {distinct_batches, to.rows, to.columns}, {OperandOf(to), OperandOf(from)}};
}

}  // namespace

Copy::Copy(const Device& device, const Matrices& to, const Matrices& from, npukit_epilogue epilogue)
    : to_(to), from_(from), pass_(PassOf(device, to, from, epilogue)) {}

void Copy::Launch(Stream& stream, const npukit_kernel_launch& launch) const {
  const CUdeviceptr addresses[] = {AddressOf(stream.device, to_.BufferIn(launch)),
                                   AddressOf(stream.device, from_.BufferIn(launch))};
  pass_.Launch(stream, launch.id, addresses);
}

}  // namespace npukit::cuda::matmul

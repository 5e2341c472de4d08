#include "core/drivers/host/kernels/matrix_unit.h"

namespace npukit::host {

bool HasMatrixUnit(DType dtype) {
  using enum dnnl::cpu_isa;
  // Without VNNI, oneDNN's sums of bytes saturate.
  if (dtype == NPUKIT_INT8) return onednn::Allows(avx512_core_vnni) || onednn::Allows(avx2_vnni);
  if (dtype == NPUKIT_FLOAT16) return onednn::Allows(avx512_core_amx_fp16);
  return dtype == NPUKIT_BFLOAT16 && (imitates_matrix_unit || onednn::Allows(avx512_core_amx));
}

std::optional<UnitProduct> UnitProduct::Make(const Matrix& a, const Matrix& b, int64_t pitch) {
  const auto layout = [](const Matrix& m) {
    // A dimension of size 1 may have any stride, but oneDNN wants to see a row-major or column-major matrix.
    const bool by_rows = m.column_stride == 1 || (m.columns == 1 && m.row_stride != 1);
    const int64_t down = by_rows ? (m.rows == 1 ? m.columns : m.row_stride) : (m.rows == 1 ? 1 : m.row_stride);
    const int64_t along = by_rows ? 1 : m.columns == 1 ? m.rows : m.column_stride;
    return dnnl::memory::desc({m.rows, m.columns}, onednn::TypeOf(m.dtype), {down, along}, true);
  };
  const auto left = layout(a), right = layout(b);
  if (!left || !right) return {};
  const auto out = layout({nullptr, vm::ValueType(a.dtype), a.rows, b.columns, pitch, 1});
  const dnnl::matmul::primitive_desc description(onednn::Engine(), left, right, out, onednn::PlanFor(1), true);
  if (!description || !std::string_view(description.impl_info_str()).starts_with("brg")) return {};
  return UnitProduct{dnnl::matmul(description), left, right, out, description.scratchpad_desc()};
}

void UnitProduct::Run(void* a, void* b, void* c) const {
  thread_local Scratch scratch;
  thread_local onednn::Runner runner(nullptr);
  runner.Run(primitive, {{DNNL_ARG_SRC, left, a},
                         {DNNL_ARG_WEIGHTS, right, b},
                         {DNNL_ARG_DST, out, c},
                         {DNNL_ARG_SCRATCHPAD, scratchpad, scratch.Reserve(scratchpad.get_size())}});
}

}  // namespace npukit::host

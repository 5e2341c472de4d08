// Tiles of a product on a CPU's matrix unit, for which oneDNN generates the code: AMX, or for bytes also VNNI.
#pragma once

#include <optional>

#include "core/drivers/host/kernels/onednn.h"

namespace npukit::host {

// For tests, on any CPU where oneDNN has that code.
inline bool imitates_matrix_unit = false;

bool HasMatrixUnit(DType dtype);

// One shape of tile: c = a @ b, in one thread. oneDNN's own division of the work would stall on a thread that has lost
// its core.
struct UnitProduct {
  static std::optional<UnitProduct> Make(const Matrix& a, const Matrix& b, int64_t pitch);
  void Run(void* a, void* b, void* c) const;

  dnnl::matmul primitive;
  dnnl::memory::desc left, right, out, scratchpad;
};

}  // namespace npukit::host

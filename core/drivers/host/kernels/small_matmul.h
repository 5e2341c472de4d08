// Matmul with a narrow result: batches of tiny matrices, a tall matrix times a tiny one, and long sums to a tiny
// result.
#pragma once

#include "core/drivers/host/kernels/plan.h"

namespace npukit::host {

// Null unless the request, which has been checked, is of that kind.
std::unique_ptr<Plan> TrySmallMatmul(const kit::Parsed<kernels::Matmul>& request);

}  // namespace npukit::host

#pragma once

#include <torch/csrc/distributed/c10d/Backend.hpp>

#include "distributed/csrc/transport.h"

namespace npukit::distributed {

// npuccl, for npu and CPU tensors. `gloo` has the same ranks. With a store, the driver's collectives are used.
c10::intrusive_ptr<c10d::Backend> MakeBackend(const c10::intrusive_ptr<c10d::Backend>& gloo, std::vector<int64_t> names,
                                              const std::map<int, Neighbour>& neighbours, Timeout timeout,
                                              const c10::intrusive_ptr<c10d::Store>& driver_store);

}  // namespace npukit::distributed

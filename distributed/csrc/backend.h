#pragma once

#include <torch/csrc/utils/pybind.h>
#include <torch/csrc/distributed/c10d/Backend.hpp>

#include "distributed/csrc/gloo_remote.h"
#include "distributed/csrc/transport.h"

namespace npukit::distributed {

struct BackendParts {
  std::shared_ptr<GlooRemote> remote;
  std::shared_ptr<Transport> transport;  // It reaches other hosts through `remote`.
  Timeout timeout;
  c10::intrusive_ptr<c10d::Store> driver_store;  // If set, the driver's collectives are used.
  std::function<void(c10::Device)> bind_group;   // Gets the `device_id` that the group was made with.
  std::function<bool()> is_leaving_on_error;     // Asked by shutdown(), if there is work to wait for.
};

// npuccl, for npu and CPU tensors.
c10::intrusive_ptr<c10d::Backend> MakeBackend(BackendParts parts);

// Gives the backend what torch's Python code expects of one that can be split.
void BindBackend(pybind11::module_& module);

}  // namespace npukit::distributed

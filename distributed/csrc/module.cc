// npukit.distributed._C
#include <linux/memfd.h>
#include <pybind11/chrono.h>
#include <sys/syscall.h>
#include <torch/csrc/utils/pybind.h>

#include "distributed/csrc/backend.h"
#include "distributed/csrc/driver_collectives.h"

namespace npukit::distributed {
namespace {

constexpr long kPidfdOpen = 434;  // Newer than the toolchain's headers.

long Descriptor(long result) {
  if (result >= 0) return result;
  PyErr_SetFromErrno(PyExc_OSError);
  throw pybind11::error_already_set();
}

}  // namespace

PYBIND11_MODULE(_C, m) {
  // Some builds of Python lack these two.
  m.def("memfd_create", [](const char* name) { return Descriptor(syscall(SYS_memfd_create, name, MFD_CLOEXEC)); });
  m.def("pidfd_open", [](int process) { return Descriptor(syscall(kPidfdOpen, process, 0)); });

  m.def("inbox_size", Transport::InboxSize);
  m.def("driver_has_collectives", [] { return DriverCollectives::Find() != nullptr; });
  m.def("make_backend", [](const c10::intrusive_ptr<c10d::Backend>& gloo, std::vector<int64_t> names,
                           const std::map<int, std::pair<int, std::vector<int>>>& descriptors, Timeout timeout,
                           const c10::intrusive_ptr<c10d::Store>& store, bool uses_driver) {
    std::map<int, Neighbour> neighbours;
    for (const auto& [rank, pair] : descriptors) neighbours[rank] = {pair.first, pair.second};
    return MakeBackend(gloo, std::move(names), neighbours, timeout, uses_driver ? store : nullptr);
  });
}

}  // namespace npukit::distributed

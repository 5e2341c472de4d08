// npukit.distributed._C
#include <linux/memfd.h>
#include <pybind11/chrono.h>
#include <sys/syscall.h>
#include <torch/csrc/utils/pybind.h>

#include "core/runtime/python/gil.h"
#include "distributed/csrc/backend.h"
#include "distributed/csrc/driver_collectives.h"
#include "distributed/csrc/group.h"

namespace npukit::distributed {
namespace {

constexpr long kPidfdOpen = 434;  // Newer than the toolchain's headers.

long Descriptor(long result) {
  if (result >= 0) return result;
  PyErr_SetFromErrno(PyExc_OSError);
  throw pybind11::error_already_set();
}

using WeakGroup = c10::weak_intrusive_ptr<c10d::ProcessGroup>;

// The GIL guards it. It is never destroyed, since a group may outlive static destructors.
std::vector<WeakGroup>& groups = *new std::vector<WeakGroup>;

Group::Pointer CreateGroup(const c10::intrusive_ptr<c10d::Store>& store, int rank, const std::vector<int64_t>& names,
                           Timeout timeout) {
  const pybind11::gil_scoped_acquire locked;
  const pybind11::object create = pybind11::module_::import("npukit.distributed._group").attr("create");
  return create(store, rank, names, timeout).cast<Group::Pointer>();
}

bool IsLeavingOnError() {
  const pybind11::gil_scoped_acquire locked;
  return pybind11::module_::import("npukit.distributed._leaving").attr("is_on_error")().cast<bool>();
}

Group::Pointer MakeGroup(const c10::intrusive_ptr<c10d::Store>& store, const std::vector<int64_t>& names,
                         const c10::intrusive_ptr<c10d::Backend>& gloo, int interface_count,
                         const std::map<int, std::pair<int, std::vector<int>>>& descriptors, Timeout timeout,
                         const std::optional<c10::intrusive_ptr<c10d::Store>>& driver_store) {
  const int rank = gloo->getRank();
  const auto group = c10::make_intrusive<Group>(store, rank, names, CreateGroup);
  const WeakGroup weak_group{Group::Pointer(group)};
  std::erase_if(groups, [](const WeakGroup& other) { return other.expired(); });

  std::map<int, Neighbour> neighbours;
  for (const auto& [peer, pair] : descriptors) neighbours[peer] = {pair.first, pair.second};
  std::vector<int> remote_peers;
  for (int peer = 0; peer < std::ssize(names); ++peer) {
    if (peer != rank && !neighbours.contains(peer)) remote_peers.push_back(peer);
  }
  const auto bind_group = [weak_group](c10::Device device) {
    if (const Group::Pointer owner = weak_group.lock()) owner->setBoundDeviceId(device);
  };
  {
    const runtime::GilRelease unlocked;  // Gloo may connect only now.
    const auto remote = std::make_shared<GlooRemote>(gloo, interface_count, remote_peers);
    const auto transport = std::make_shared<Transport>(rank, names, neighbours, remote);
    group->Adopt(
        MakeBackend({remote, transport, timeout, driver_store.value_or(nullptr), bind_group, IsLeavingOnError}));
  }
  groups.push_back(weak_group);
  return group;
}

std::vector<Group::Pointer> LiveGroups() {
  std::vector<Group::Pointer> live;
  for (const WeakGroup& weak_group : groups) {
    if (Group::Pointer group = weak_group.lock()) live.push_back(std::move(group));
  }
  return live;
}

}  // namespace

PYBIND11_MODULE(_C, m) {
  // Some builds of Python lack these two.
  m.def("memfd_create", [](const char* name) { return Descriptor(syscall(SYS_memfd_create, name, MFD_CLOEXEC)); });
  m.def("pidfd_open", [](int process) { return Descriptor(syscall(kPidfdOpen, process, 0)); });

  m.def("inbox_size", Transport::InboxSize);
  m.def("driver_has_collectives", [] { return DriverCollectives::Find() != nullptr; });
  m.def("make_group", MakeGroup);
  m.def("live_groups", LiveGroups);
  BindBackend(m);
}

}  // namespace npukit::distributed

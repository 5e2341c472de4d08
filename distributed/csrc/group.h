// A process group that has npuccl for both npu and CPU tensors.
#pragma once

#include <algorithm>
#include <torch/csrc/distributed/c10d/PrefixStore.hpp>
#include <torch/csrc/distributed/c10d/ProcessGroup.hpp>

#include "core/aten/torch_compat.h"
#include "distributed/csrc/remote.h"

namespace npukit::distributed {

// Torch's own splitGroup would make a backend for each type of device. It also meets under the new group's name, on
// which ranks disagree once they belong to different numbers of groups.
class Group final : public c10d::ProcessGroup {
 public:
  using Pointer = c10::intrusive_ptr<c10d::ProcessGroup>;
  // Meets the other ranks of a new group. `names` has their global ranks.
  using Create = Pointer (*)(const c10::intrusive_ptr<c10d::Store>& store, int rank, const std::vector<int64_t>& names,
                             Timeout timeout);

  Group(c10::intrusive_ptr<c10d::Store> store, int rank, std::vector<int64_t> names, Create create)
      : ProcessGroup(std::move(store), rank, names.size()), names_(std::move(names)), create_(create) {}

  void Adopt(const c10::intrusive_ptr<c10d::Backend>& backend) {
    setDefaultBackend(CUSTOM);
    for (const c10::DeviceType type : {c10::kPrivateUse1, c10::kCPU}) {
      setBackend(type, CUSTOM, backend);
    }
  }

  // Only the members take part. The others get null. The order of `ranks` gives their ranks in the new group.
  Pointer splitGroup(const std::vector<int>& ranks, const std::optional<Timeout>& timeout,
                     const std::optional<c10::intrusive_ptr<c10d::Backend::Options>>& options,
                     const std::optional<std::string>& name,
                     const std::optional<std::string>& description NPUKIT_SPLIT_DEVICES_PARAMETER) override {
    const std::set<int> members(ranks.begin(), ranks.end());
    const bool is_valid =
        !members.empty() && members.size() == ranks.size() && *members.begin() >= 0 && *members.rbegin() < size_;
    TORCH_CHECK_VALUE(is_valid, "split_group needs distinct ranks of a group of ", size_, ", but got [",
                      c10::Join(", ", ranks), "]");
    if (!members.contains(rank_)) {
      return nullptr;
    }

    std::vector<int64_t> names;
    names.reserve(ranks.size());
    for (const int member : ranks) {
      names.push_back(names_[member]);
    }
    const std::string key = c10::str("split:", c10::Join(",", members), ":", split_counts_[members]++);
    const auto given = options && *options ? *options : getDefaultBackend()->getBackendOptions();
    const auto new_rank = std::distance(ranks.begin(), std::ranges::find(ranks, rank_));
    const Pointer group =
        create_(c10::make_intrusive<c10d::PrefixStore>(key, store_), new_rank, names, timeout.value_or(given->timeout));
    group->setGroupName(name.value_or(getGroupName() + ":" + key));
    group->setGroupDesc(description.value_or(getGroupDesc() + ":split"));
    if (bound_device_id_) {
      group->getDefaultBackend()->eagerConnectSingleDevice(*bound_device_id_);
    }
    return group;
  }

 private:
  const std::vector<int64_t> names_;
  const Create create_;
  std::map<std::set<int>, int> split_counts_;
};

}  // namespace npukit::distributed

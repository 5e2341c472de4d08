#pragma once

#include <cstdint>
#include <map>
#include <mutex>
#include <string>
#include <vector>

namespace npukit::host {

// How much memory the machine and this process's control groups can spare. Linux maps more than that, and kills the
// process once the pages are touched, so the driver has to refuse first.
class MemoryBudget {
 public:
  // `root` stands for / in the paths of /proc and /sys.
  explicit MemoryBudget(std::string root = "");

  // The machine's memory, or the least limit of a control group.
  uint64_t Total() const;
  // What could be touched now.
  uint64_t Available() const;

  // The most for which HasRoom holds.
  uint64_t Room();
  // Whether this much more could be touched, and all that is mapped already.
  bool HasRoom(uint64_t size);
  void Add(void* address, uint64_t size);
  void Remove(void* address);

 private:
  // The names of a control group's files differ between versions 1 and 2.
  struct Group {
    std::string limit, usage, statistics, prefix;
  };

  void AddGroups(const std::string& mount, std::string path, const Group& names);
  uint64_t CountUntouched();

  const std::string root_;
  std::vector<Group> groups_;  // The process's, and those above it.
  std::mutex mutex_;
  std::map<void*, uint64_t> unsettled_;  // Mappings that may have untouched pages.
  uint64_t unchecked_ = 0;
};

}  // namespace npukit::host

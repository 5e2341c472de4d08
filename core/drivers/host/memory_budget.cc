#include "core/drivers/host/memory_budget.h"

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <fstream>
#include <optional>

namespace npukit::host {
namespace {

constexpr uint64_t kPage = 4096;
// Reading the kernel's files takes longer than a small allocation does, so this much is allocated between readings.
constexpr uint64_t kMostUnchecked = 16 << 20;
// Left for the rest of the process, which has to raise the error.
constexpr uint64_t kHeadroom = 64 << 20;

// An unlimited group says "max", which is no number.
std::optional<uint64_t> ReadNumber(const std::string& file) {
  uint64_t number;
  if (std::ifstream(file) >> number) {
    return number;
  }
  return {};
}

// The sum of the numbers on the lines that begin with these names.
uint64_t SumFields(const std::string& file, std::initializer_list<std::string> names) {
  std::ifstream lines(file);
  uint64_t sum = 0;
  for (std::string line; std::getline(lines, line);) {
    for (const std::string& name : names) {
      if (line.starts_with(name)) {
        sum += std::strtoull(line.c_str() + name.size(), nullptr, 10);
      }
    }
  }
  return sum;
}

uint64_t Remainder(uint64_t whole, uint64_t part) { return whole - std::min(whole, part); }

uint64_t UntouchedBytes(void* address, uint64_t size) {
  std::vector<unsigned char> pages((size + kPage - 1) / kPage);
  if (mincore(address, size, pages.data()) != 0) {
    return 0;
  }
  return kPage * std::ranges::count_if(pages, [](unsigned char page) { return !(page & 1); });
}

}  // namespace

MemoryBudget::MemoryBudget(std::string root) : root_(std::move(root)) {
  std::ifstream lines(root_ + "/proc/self/cgroup");
  // A line is ID:CONTROLLERS:PATH, and the path may have colons of its own.
  for (std::string id, controllers, path;
       std::getline(lines, id, ':') && std::getline(lines, controllers, ':') && std::getline(lines, path);) {
    if (controllers.empty()) {
      AddGroups("/sys/fs/cgroup", path, {"memory.max", "memory.current", "memory.stat", ""});
    } else if (("," + controllers + ",").find(",memory,") != std::string::npos) {
      AddGroups("/sys/fs/cgroup/" + controllers, path,
                {"memory.limit_in_bytes", "memory.usage_in_bytes", "memory.stat", "total_"});
    }
  }
}

void MemoryBudget::AddGroups(const std::string& mount, std::string path, const Group& names) {
  if (path == "/") {
    path.clear();
  }
  while (true) {
    const std::string folder = root_ + mount + path + "/";
    groups_.push_back({folder + names.limit, folder + names.usage, folder + names.statistics, names.prefix});
    if (path.find('/') == std::string::npos) {
      return;
    }
    path.erase(path.rfind('/'));
  }
}

uint64_t MemoryBudget::Total() const {
  uint64_t total = uint64_t(sysconf(_SC_PHYS_PAGES)) * sysconf(_SC_PAGESIZE);
  for (const Group& group : groups_) {
    total = std::min(total, ReadNumber(group.limit).value_or(total));
  }
  return total;
}

uint64_t MemoryBudget::Available() const {
  const uint64_t kib = SumFields(root_ + "/proc/meminfo", {"MemAvailable:", "SwapFree:"});
  uint64_t available = kib ? kib << 10 : UINT64_MAX;
  for (const Group& group : groups_) {
    const std::optional<uint64_t> limit = ReadNumber(group.limit);
    const uint64_t usage = ReadNumber(group.usage).value_or(0);
    if (!limit || Remainder(*limit, usage) >= available) {
      continue;
    }
    // The kernel drops cached files and their inodes before it kills anything.
    const uint64_t cached = SumFields(
        group.statistics, {group.prefix + "inactive_file ", group.prefix + "active_file ", "slab_reclaimable "});
    available = std::min(available, Remainder(*limit, Remainder(usage, cached)));
  }
  return available;
}

uint64_t MemoryBudget::Room() {
  const std::lock_guard lock(mutex_);
  const uint64_t untouched = CountUntouched();
  return Remainder(Available(), kHeadroom + untouched);
}

bool MemoryBudget::HasRoom(uint64_t size) {
  std::lock_guard lock(mutex_);
  if (size < kMostUnchecked - unchecked_) {
    unchecked_ += size;
    return true;
  }
  // Looking at the pages is slow, and needless if there is room even with none of them touched.
  uint64_t unsettled = 0;
  for (const auto& [_, mapped] : unsettled_) {
    unsettled += mapped;
  }
  bool has_room = size <= Remainder(Available(), kHeadroom + unsettled);
  if (!has_room) {
    const uint64_t untouched = CountUntouched();  // First, so that a page which is touched meanwhile is not missed.
    has_room = size <= Remainder(Available(), kHeadroom + untouched);
  }
  unchecked_ = has_room ? 0 : kMostUnchecked;
  return has_room;
}

uint64_t MemoryBudget::CountUntouched() {
  uint64_t total = 0;
  std::erase_if(unsettled_, [&](const auto& mapping) {
    const uint64_t untouched = UntouchedBytes(mapping.first, mapping.second);
    total += untouched;
    return untouched == 0;
  });
  return total;
}

void MemoryBudget::Add(void* address, uint64_t size) {
  std::lock_guard lock(mutex_);
  unsettled_[address] = size;
}

void MemoryBudget::Remove(void* address) {
  std::lock_guard lock(mutex_);
  unsettled_.erase(address);
}

}  // namespace npukit::host

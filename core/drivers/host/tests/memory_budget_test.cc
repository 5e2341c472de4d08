// What the driver makes of /proc and /sys, on copies of them.
#include "core/drivers/host/memory_budget.h"

#include <doctest/doctest.h>

#include <cstring>
#include <filesystem>
#include <fstream>

#include "core/drivers/host/memory.h"

namespace npukit::host {
namespace {

constexpr uint64_t kMiB = 1 << 20;

class Machine {
 public:
  explicit Machine(const std::string& groups) {
    std::filesystem::remove_all(root);
    Write("/proc/meminfo", "MemTotal: 99999999 kB\nMemAvailable: 3145728 kB\nSwapFree: 1048576 kB");
    Write("/proc/self/cgroup", groups);
  }

  void Write(const std::string& file, const std::string& text) const {
    std::filesystem::create_directories(std::filesystem::path(root + file).parent_path());
    std::ofstream(root + file) << text << "\n";
  }
  void Write(const std::string& file, uint64_t mebibytes) const { Write(file, std::to_string(mebibytes * kMiB)); }

  const std::string root = std::string(std::getenv("TEST_TMPDIR")) + "/machine";
};

TEST_CASE("without a limit, the machine's free memory and swap are available") {
  const Machine machine("0::/");
  machine.Write("/sys/fs/cgroup/memory.max", "max");
  CHECK(MemoryBudget(machine.root).Available() == 4096 * kMiB);
}

TEST_CASE("a control group's use counts, but not its cached files") {
  const std::string group = "/system.slice/kubepods.slice:cri-containerd:1f2e";
  const Machine machine("0::" + group);
  machine.Write("/sys/fs/cgroup" + group + "/memory.max", 1000);
  machine.Write("/sys/fs/cgroup" + group + "/memory.current", 700);
  machine.Write("/sys/fs/cgroup" + group + "/memory.stat", "file 9\ninactive_file 104857600\nactive_file 1048576");
  CHECK(MemoryBudget(machine.root).Total() == 1000 * kMiB);
  CHECK(MemoryBudget(machine.root).Available() == 401 * kMiB);

  SUBCASE("nor the kernel's caches") {
    machine.Write("/sys/fs/cgroup" + group + "/memory.stat", "slab 9\nslab_reclaimable 2097152");
    CHECK(MemoryBudget(machine.root).Available() == 302 * kMiB);
  }

  SUBCASE("and so does that of a group above it") {
    machine.Write("/sys/fs/cgroup/system.slice/memory.max", 2000);
    machine.Write("/sys/fs/cgroup/system.slice/memory.current", 2001);
    CHECK(MemoryBudget(machine.root).Available() == 0);
  }
}

TEST_CASE("version 1 of control groups, mounted at the container's own") {
  const Machine machine("5:cpu,cpuacct:/pod:a\n4:memory:/pod:a\n0::/");
  machine.Write("/sys/fs/cgroup/memory/memory.limit_in_bytes", 512);
  machine.Write("/sys/fs/cgroup/memory/memory.usage_in_bytes", 300);
  machine.Write("/sys/fs/cgroup/memory/memory.stat", "inactive_file 1\ntotal_inactive_file 2097152");
  CHECK(MemoryBudget(machine.root).Available() == 214 * kMiB);
}

TEST_CASE("memory that is mapped counts before it is touched") {
  const Machine machine("0::/");
  machine.Write("/sys/fs/cgroup/memory.max", 256);
  machine.Write("/sys/fs/cgroup/memory.current", 64);
  MemoryBudget budget(machine.root);
  REQUIRE(budget.HasRoom(100 * kMiB));
  std::byte* pages = MapPages(100 * kMiB, false);
  budget.Add(pages, 100 * kMiB);
  CHECK(!budget.HasRoom(100 * kMiB));
  std::memset(pages, 1, 100 * kMiB);  // From now on it is the group that counts them, and this copy has not changed.
  CHECK(budget.HasRoom(100 * kMiB));
  budget.Remove(pages);
  UnmapPages(pages, 100 * kMiB);
}

TEST_CASE("small allocations are checked too, a few at a time") {
  const Machine machine("0::/");
  machine.Write("/sys/fs/cgroup/memory.max", 256);
  machine.Write("/sys/fs/cgroup/memory.current", 250);
  MemoryBudget budget(machine.root);
  int granted = 0;
  for (int i = 0; i < 100; ++i) {
    granted += budget.HasRoom(2 * kMiB);
  }
  CHECK(granted < 8);
}

}  // namespace
}  // namespace npukit::host

#include "core/runtime/driver_library.h"

#include <dlfcn.h>
#include <elf.h>
#include <signal.h>
#include <unistd.h>

#include <algorithm>
#include <cstddef>
#include <cstring>
#include <fstream>
#include <mutex>

namespace npukit::runtime {
namespace {

// The entries that a table lacks, for the tiers that it has begun.
std::string MissingEntries(const npukit_driver& table) {
  std::string missing;
#define REQUIRE(entry) \
  if (!table.entry) missing += (missing.empty() ? "" : ", ") + std::string(#entry);
  // clang-format off
  REQUIRE(name) REQUIRE(open) REQUIRE(close) REQUIRE(describe_device)
  REQUIRE(allocate) REQUIRE(deallocate) REQUIRE(allocate_pinned) REQUIRE(deallocate_pinned)
  REQUIRE(create_stream) REQUIRE(destroy_stream) REQUIRE(query_stream) REQUIRE(synchronize_stream)
  REQUIRE(copy_to_device) REQUIRE(copy_to_host) REQUIRE(copy_on_device)
  REQUIRE(create_event) REQUIRE(destroy_event) REQUIRE(record_event) REQUIRE(arm_event) REQUIRE(signal_event)
  REQUIRE(wait_event) REQUIRE(query_event) REQUIRE(synchronize_event) REQUIRE(event_time)
  const bool programs = table.load_program || table.unload_program || table.launch_program;
  const bool kernels = table.prepare_kernel || table.destroy_plan || table.launch_kernel;
  if (programs || kernels) { REQUIRE(take_fault) }
  if (programs) { REQUIRE(load_program) REQUIRE(unload_program) REQUIRE(launch_program) }
  if (kernels) { REQUIRE(prepare_kernel) REQUIRE(destroy_plan) REQUIRE(launch_kernel) }
  // clang-format on
#undef REQUIRE
  return missing;
}

// Whether the file ends before its segments do. The loader maps them unchecked, and dies of SIGBUS when it reads one.
bool IsTruncated(const std::string& path) {
  std::ifstream file(path, std::ios::binary | std::ios::ate);
  const uint64_t size = file.tellg();
  Elf64_Ehdr header{};
  file.seekg(0).read(reinterpret_cast<char*>(&header), sizeof header);
  const bool is_elf64 = std::memcmp(header.e_ident, ELFMAG, SELFMAG) == 0 && header.e_ident[EI_CLASS] == ELFCLASS64;
  if (!is_elf64) return false;  // The loader says what it is.
  if (!file.seekg(header.e_phoff)) return true;
  for (int i = 0; i < header.e_phnum; ++i) {
    Elf64_Phdr segment;
    if (!file.read(reinterpret_cast<char*>(&segment), sizeof segment)) return true;
    if (segment.p_type == PT_LOAD && segment.p_offset + segment.p_filesz > size) return true;
  }
  return false;
}

struct sigaction earlier_bus_action;

void ExplainBusError(int) {
  constexpr char kText[] = "npukit: A library that the npu driver needs is truncated. Install the driver again.\n";
  [[maybe_unused]] const ssize_t written = write(STDERR_FILENO, kText, sizeof kText - 1);
  sigaction(SIGBUS, &earlier_bus_action, nullptr);  // The read is tried again, and meets that.
}

// Only the loader knows which other libraries it will map, and it cannot be left midway. So a truncated one among them
// still ends the process, but with a message.
void* OpenLibrary(const std::string& path) {
  static std::mutex mutex;
  const std::lock_guard lock(mutex);
  struct sigaction action = {};
  action.sa_handler = ExplainBusError;
  sigaction(SIGBUS, &action, &earlier_bus_action);
  void* library = dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL);
  sigaction(SIGBUS, nullptr, &action);
  const bool library_set_its_own = action.sa_handler != ExplainBusError;
  if (!library_set_its_own) sigaction(SIGBUS, &earlier_bus_action, nullptr);
  return library;
}

}  // namespace

npukit_driver LoadDriver(const std::string& path) {
  const auto error = [&](const std::string& problem) {
    return Error(Error::kNoDriver, "The npu driver " + path + " " + problem);
  };
  if (IsTruncated(path)) throw error("is truncated. Build, copy or install it again.");
  // Never closed, since a library's threads and exit handlers may outlive any use of it.
  void* library = OpenLibrary(path);
  if (!library) throw error(std::string("cannot be loaded: ") + dlerror());
  const auto get = reinterpret_cast<decltype(&npukit_get_driver)>(dlsym(library, "npukit_get_driver"));
  const npukit_driver* given = get ? get() : nullptr;
  if (!given) throw error(get ? "gave no table." : "is no driver: it does not export npukit_get_driver.");
  if (given->abi_version > NPUKIT_ABI_VERSION) {
    throw error("is too new: it has ABI version " + std::to_string(given->abi_version) +
                ", and this npukit knows up to " + std::to_string(NPUKIT_ABI_VERSION) +
                ". Upgrade npukit, or build the driver with this driver.h.");
  }
  npukit_driver table{};
  std::memcpy(&table, given, std::min<size_t>(given->struct_size / sizeof(void*) * sizeof(void*), sizeof table));
  if (const std::string missing = MissingEntries(table); !missing.empty()) throw error("lacks " + missing + ".");
  return table;
}

}  // namespace npukit::runtime

#include "core/runtime/device/driver_library.h"

#include <dlfcn.h>
#include <elf.h>
#include <signal.h>
#include <unistd.h>

#include <algorithm>
#include <cstddef>
#include <cstring>
#include <fstream>
#include <mutex>
#include <vector>

namespace npukit::runtime {
namespace {

struct Entry {
  const char* name;
  bool is_set;
};

// The entries that a table lacks, for the tiers that it has begun.
std::string MissingEntries(const npukit_driver& table) {
#define ENTRY(field) Entry{#field, table.field != nullptr}
  // clang-format off
  std::vector<Entry> required = {
      ENTRY(name), ENTRY(open), ENTRY(close), ENTRY(describe_device),
      ENTRY(allocate), ENTRY(deallocate), ENTRY(allocate_pinned), ENTRY(deallocate_pinned),
      ENTRY(create_stream), ENTRY(destroy_stream), ENTRY(query_stream), ENTRY(synchronize_stream),
      ENTRY(copy_to_device), ENTRY(copy_to_host), ENTRY(copy_on_device),
      ENTRY(create_event), ENTRY(destroy_event), ENTRY(record_event), ENTRY(arm_event), ENTRY(signal_event),
      ENTRY(wait_event), ENTRY(query_event), ENTRY(synchronize_event), ENTRY(event_time)};
  // clang-format on
  const bool has_programs = table.load_program || table.unload_program || table.launch_program;
  const bool has_kernels = table.prepare_kernel || table.destroy_plan || table.launch_kernel;
  if (has_programs || has_kernels) {
    required.push_back(ENTRY(take_fault));
  }
  if (has_programs) {
    required.insert(required.end(), {ENTRY(load_program), ENTRY(unload_program), ENTRY(launch_program)});
  }
  if (has_kernels) {
    required.insert(required.end(), {ENTRY(prepare_kernel), ENTRY(destroy_plan), ENTRY(launch_kernel)});
  }
#undef ENTRY

  std::string missing;
  for (const auto& [name, is_set] : required) {
    if (!is_set) {
      missing += missing.empty() ? "" : ", ";
      missing += name;
    }
  }
  return missing;
}

// Whether the file ends before its segments do. The loader maps them unchecked, and dies of SIGBUS when it reads one.
bool IsTruncated(const std::string& path) {
  std::ifstream file(path, std::ios::binary | std::ios::ate);
  const uint64_t size = file.tellg();
  Elf64_Ehdr header{};
  file.seekg(0);
  file.read(reinterpret_cast<char*>(&header), sizeof header);
  const bool is_elf64 = std::memcmp(header.e_ident, ELFMAG, SELFMAG) == 0 && header.e_ident[EI_CLASS] == ELFCLASS64;
  if (!is_elf64) {
    return false;  // The loader says what it is.
  }
  file.seekg(std::streamoff(header.e_phoff));
  for (int i = 0; i < header.e_phnum; ++i) {
    Elf64_Phdr segment{};
    file.read(reinterpret_cast<char*>(&segment), sizeof segment);
    if (segment.p_type == PT_LOAD && segment.p_offset + segment.p_filesz > size) {
      return true;
    }
  }
  return file.fail();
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
  if (!library_set_its_own) {
    sigaction(SIGBUS, &earlier_bus_action, nullptr);
  }
  return library;
}

}  // namespace

npukit_driver LoadDriver(const std::string& path) {
  const auto error = [&](const std::string& problem) {
    return Error(Error::kNoDriver, "The npu driver " + path + " " + problem);
  };
  if (IsTruncated(path)) {
    throw error("is truncated. Build, copy or install it again.");
  }
  // Never closed, since a library's threads and exit handlers may outlive any use of it.
  void* library = OpenLibrary(path);
  if (!library) {
    throw error(std::string("cannot be loaded: ") + dlerror());
  }
  const auto get_driver = reinterpret_cast<decltype(&npukit_get_driver)>(dlsym(library, "npukit_get_driver"));
  if (!get_driver) {
    throw error("is no driver: it does not export npukit_get_driver.");
  }
  const npukit_driver* given = get_driver();
  if (!given) {
    throw error("gave no table.");
  }
  if (given->abi_version > NPUKIT_ABI_VERSION) {
    throw error("is too new: it has ABI version " + std::to_string(given->abi_version) +
                ", and this npukit knows up to " + std::to_string(NPUKIT_ABI_VERSION) +
                ". Upgrade npukit, or build the driver with this driver.h.");
  }
  npukit_driver table{};
  const size_t whole_entries = given->struct_size / sizeof(void*) * sizeof(void*);
  std::memcpy(&table, given, std::min(whole_entries, sizeof table));
  const std::string missing = MissingEntries(table);
  if (!missing.empty()) {
    throw error("lacks " + missing + ".");
  }
  return table;
}

}  // namespace npukit::runtime

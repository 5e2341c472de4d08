#include "core/runtime/driver_library.h"

#include <dlfcn.h>

#include <algorithm>
#include <cstddef>
#include <cstring>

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

}  // namespace

npukit_driver LoadDriver(const std::string& path) {
  const auto error = [&](const std::string& problem) {
    return Error(Error::kNoDriver, "The npu driver " + path + " " + problem);
  };
  // Never closed, since a library's threads and exit handlers may outlive any use of it.
  void* library = dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL);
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

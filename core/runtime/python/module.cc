// _npukit.runtime: the parts of the runtime that Python uses without going through torch.
#include <nanobind/nanobind.h>
#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include "core/runtime/debug/instrument.h"
#include "core/runtime/device/device.h"
#include "core/runtime/device/driver_library.h"
#include "core/runtime/device/waiting.h"
#include "core/runtime/launch/caches.h"
#include "core/runtime/memory/caching_allocator.h"
#include "core/runtime/memory/pinned_allocator.h"
#include "core/runtime/python/gil.h"
#include "core/runtime/python/tools.h"
#include "core/vm/dtype.h"

namespace nb = nanobind;

namespace npukit::runtime {
namespace {

using Unlocked = nb::call_guard<GilRelease>;

PyObject* no_driver_error;

template <class T>
void ReadField(nb::handle source, const char* name, T& field) {
  field = nb::cast<T>(source.attr(name));
}

// Any thread may open the driver, torch's own too, so this takes the GIL and throws no Python error.
Settings ReadSettings() {
  nb::gil_scoped_acquire gil;
  try {
    const nb::object source = nb::module_::import_("_npukit.settings").attr("from_environment")();
    Settings settings;
    ReadField(source, "driver", settings.driver);
    ReadField(source, "devices", settings.devices);
    ReadField(source, "threads", settings.threads);
    ReadField(source, "cores", settings.cores);
    ReadField(source, "visible_devices", settings.visible_devices);
    ReadField(source, "launch_blocking", settings.launch_blocking);
    ReadField(source, "sanitizer", settings.sanitizer);
    ReadField(source, "report", settings.report);
    ReadField(source, "injects_faults", settings.injects_faults);
    const nb::object profile = source.attr("profile");
    if (profile.is_none()) return settings;
    ReadField(profile, "name", settings.profile.name);
    ReadField(profile, "memory", settings.profile.memory);
    ReadField(profile, "without_kernels", settings.profile.without_kernels);
    ReadField(profile, "host_addressable", settings.profile.host_addressable);
    ReadField(profile, "jitter", settings.profile.jitter);
    const auto without = nb::cast<std::vector<std::string>>(profile.attr("without_dtypes"));
    for (int dtype = 0; dtype < NPUKIT_DTYPE_COUNT; ++dtype) {
      if (std::ranges::count(without, vm::kDTypes[dtype].name)) settings.profile.without_dtypes |= vm::Bit(dtype);
    }
    return settings;
  } catch (const nb::python_error& error) {
    const auto kind = error.matches(no_driver_error) ? Error::kNoDriver : Error::kValue;
    throw Error(kind, nb::str(error.value()).c_str());
  }
}

void Translate(const std::exception_ptr& thrown, void*) {
  try {
    std::rethrow_exception(thrown);
  } catch (Interrupted& interrupted) {
    interrupted.Restore();
  } catch (const Error& error) {
    PyErr_SetString(error.kind == Error::kValue      ? PyExc_ValueError
                    : error.kind == Error::kIndex    ? PyExc_IndexError
                    : error.kind == Error::kNoDriver ? no_driver_error
                                                     : PyExc_RuntimeError,
                    error.what());
  }
}

std::vector<std::string> DTypeNames(uint32_t dtypes) {
  std::vector<std::string> names;
  for (int dtype = 0; dtype < NPUKIT_DTYPE_COUNT; ++dtype) {
    if (dtypes & vm::Bit(dtype)) names.emplace_back(vm::kDTypes[dtype].name);
  }
  return names;
}

nb::dict DescribeDevice(int index) {
  const npukit_device_info& info = DeviceInfo(index);
  nb::dict result;
  result["name"] = nb::steal(PyUnicode_DecodeUTF8(info.name, std::string_view(info.name).size(), "ignore"));
  result["total_memory"] = info.total_memory;
  result["multi_processor_count"] = info.compute_units;
  result["host_addressable"] = bool(info.host_addressable);
  result["dtypes"] = nb::tuple(nb::cast(DTypeNames(info.dtypes)));
  return result;
}

nb::dict DescribeDriver() {
  nb::dict result;
  result["name"] = Driver().name;
  result["path"] = CurrentSettings().driver;
  result["abi_version"] = Driver().abi_version;
  result["tier"] = TierOf(Driver());
  result["programs"] = bool(Driver().load_program);
  result["threads"] = CurrentSettings().threads;
  result["profile"] = CurrentSettings().profile.name;
  return result;
}

std::map<std::string, std::map<std::string, int64_t>> HostMemoryStats() {
  const auto fields = [](const Stat& stat) -> std::map<std::string, int64_t> {
    return {{"current", stat.current}, {"peak", stat.peak}, {"allocated", stat.allocated}, {"freed", stat.freed}};
  };
  const PinnedStats stats = Pinned().stats();
  return {{"active_requests", fields(stats.active)},
          {"active_bytes", fields(stats.active_bytes)},
          {"allocations", fields(stats.allocations)},
          {"allocated_bytes", fields(stats.allocated_bytes)}};
}

}  // namespace

NB_MODULE(runtime, m) {
  no_driver_error = PyErr_NewException("_npukit.runtime.DriverError", PyExc_RuntimeError, nullptr);
  m.attr("DriverError") = nb::handle(no_driver_error);
  m.attr("DTYPES") = nb::tuple(nb::cast(DTypeNames(vm::kAllDTypes)));
  m.attr("MAX_DEVICES") = kMaxDevices;
  nb::register_exception_translator(Translate);
  Configure(ReadSettings, Instrument);
  // After every Python exit handler, which may still use the device, and before the libraries' own.
  Py_AtExit(Shutdown);
  BindTools(m);

  m.def("device_count", DeviceCount);
  m.def("describe_driver", DescribeDriver);
  m.def("describe_device", DescribeDevice);
  m.def("start", Start);
  m.def("is_running", IsRunning);
  m.def("is_forked_child", IsForkedChild);

  m.def(
      "synchronize",
      [](int device) {
        GetDevice(device).Synchronize();
        AllocatorOf(GetDevice(device)).CollectImports();
      },
      Unlocked());
  m.def("stream_priority", [](int device, int id) { return GetDevice(device).stream(id).priority; });
  m.def("acquire_stream", [](int device) { return GetDevice(device).AcquireStream().id; });
  m.def("is_capturing", [] { return IsRunning() && GetDevice(CurrentDeviceIndex()).current_stream().capture(); });
  m.def("sleep", [](int64_t nanoseconds) {
    GetDevice(CurrentDeviceIndex()).current_stream().Sleep(std::chrono::nanoseconds(nanoseconds));
  });

  m.def("memory_fraction", [](int device) { return AllocatorOf(GetDevice(device)).fraction(); });
  m.def("set_memory_fraction",
        [](int device, double fraction) { AllocatorOf(GetDevice(device)).SetFraction(fraction); });
  m.def("host_memory_stats", HostMemoryStats);
  m.def("cached_programs", [](int device) { return CountCachedPrograms(GetDevice(device)); });
  m.def("cached_plans", [](int device) { return CountCachedPlans(GetDevice(device)); });

  m.def("launch_counts", [] { return Counts(&Name::launches); });
  m.def("split_counts", [] { return Counts(&Name::splits); });
  m.def("fallback_counts", [] { return Counts(&Name::fallbacks); });
  m.def("count_launch", [](const std::string& name) { ++Intern(name).launches; });
  m.def("reset_counts", ResetCounts);
  m.def("format_size", FormatSize);
}

}  // namespace npukit::runtime

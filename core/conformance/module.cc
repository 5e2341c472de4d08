// _npukit.conformance.checks
#include "core/conformance/checks.h"

#include <nanobind/nanobind.h>
#include <nanobind/stl/function.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include "core/runtime/device/driver_library.h"

namespace nb = nanobind;

namespace npukit::conformance {
namespace {

npukit_driver driver;
uint32_t device_count;

// A driver's text may be any bytes.
nb::object Text(const std::string& text) {
  return nb::steal(PyUnicode_DecodeUTF8(text.data(), text.size(), "replace"));
}

}  // namespace

NB_MODULE(checks, m) {
  m.def("tiers", [] {
    std::vector<std::pair<std::string, int>> tiers;
    for (const Check& check : AllChecks()) tiers.emplace_back(check.name, check.tier);
    return tiers;
  });
  m.def("open", [](const std::string& path, uint32_t threads) {
    try {
      driver = runtime::LoadDriver(path);
      const npukit_options options = {sizeof options, 2, threads, 1, nullptr, 0, 0};
      ExpectCode(NPUKIT_OK, driver.open(&options, &device_count), "open");
      Expect(device_count > 0, "open found no device");
      return Text("");
    } catch (const std::exception& error) {
      return Text(error.what());
    }
  });
  m.def("run", [](const std::string& name, std::function<void(const std::string&)> announce) {
    const auto check = std::ranges::find(AllChecks(), name, &Check::name);
    if (check == AllChecks().end()) throw nb::key_error(name.c_str());
    const Verdict verdict = Run(*check, driver, {.devices = device_count, .announce = announce});
    return nb::make_tuple(verdict.outcome, Text(verdict.text), verdict.taken, verdict.declined);
  });
}

}  // namespace npukit::conformance

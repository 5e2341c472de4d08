// npukit._C. Loading it registers the device and its operators with torch.
#include <pybind11/pybind11.h>
#include <torch/csrc/Exceptions.h>
#include <torch/csrc/Generator.h>

#include "core/aten/device/generator.h"
#include "core/aten/launch/named_kernel.h"

PYBIND11_MODULE(_C, m) {
  m.def("default_generator", [](c10::DeviceIndex device) {
    return pybind11::reinterpret_steal<pybind11::object>(THPGenerator_Wrap(npukit::aten::DefaultGenerator(device)));
  });
  m.def("seed_all", npukit::aten::SeedAll);
  m.def("use_compatible_kernels", [](bool enabled) { npukit::aten::compatible_kernels = enabled; });
  m.def("uses_compatible_kernels", [] { return npukit::aten::compatible_kernels.load(); });
}

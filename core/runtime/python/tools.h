#pragma once

#include <nanobind/nanobind.h>

namespace npukit::runtime {

// Memory history, reports and injected faults.
void BindTools(nanobind::module_& m);

}  // namespace npukit::runtime

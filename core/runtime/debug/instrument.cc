#include "core/runtime/debug/instrument.h"

#include "core/runtime/debug/fault_layer.h"
#include "core/runtime/debug/profile_layer.h"
#include "core/runtime/debug/report.h"
#include "core/runtime/debug/sanitizer.h"

namespace npukit::runtime {

npukit_driver Instrument(const npukit_driver& driver, const Settings& settings) {
  EnableSanitizer(settings.sanitizer);
  EnableReport(settings.report);
  npukit_driver table = driver;
  if (!settings.profile.name.empty()) {
    table = WithProfile(table, settings.profile);
  }
  if (settings.injects_faults) {
    table = WithFaults(table);
  }
  return table;
}

}  // namespace npukit::runtime

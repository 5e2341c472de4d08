// The totals of a whole run, for NPUKIT_REPORT.
#pragma once

#include <cstdint>
#include <map>

#include "core/runtime/device/language.h"

namespace npukit::runtime {

struct Tally {
  uint64_t count = 0;
  int64_t nanoseconds = 0;
};

struct Report {
  using ByCaller = std::map<std::pair<std::string, CallStack>, Tally>;

  std::map<std::string, Tally> kernels;
  ByCaller fallbacks;
  ByCaller waits;
};

void EnableReport(bool is_enabled);
// Waits for the work so far.
NPUKIT_API Report CurrentReport();

}  // namespace npukit::runtime

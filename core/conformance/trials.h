// Runs programs on a driver and on the reference interpreter, and compares all of their memory.
#pragma once

#include <optional>

#include "core/conformance/samples.h"
#include "core/conformance/session.h"

namespace npukit::conformance {

// Floats may differ by `ulps` units in the last place, of a number that is at least `scale`. With none, only NaNs may
// differ in their bits.
struct Tolerance {
  double ulps = 0, scale = 0;
};

// The memory and the fault after a launch, unless it was declined.
std::optional<std::pair<Trial::Memory, npukit_fault>> RunOnDriver(Session& session, const Trial& trial);

// Fails with the smallest program and launch that it can find to be wrong. A program that is declined is tried in
// parts, one for each effect.
void CheckTrial(Session& session, const Trial& trial, Tolerance tolerance = {});

}  // namespace npukit::conformance

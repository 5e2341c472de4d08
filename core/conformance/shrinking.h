// Makes a trial smaller. No step changes what a value is, so an exact program stays exact.
#pragma once

#include <functional>
#include <memory>

#include "core/conformance/samples.h"

namespace npukit::conformance {

std::vector<int> EffectsOf(const Trial& trial);

// A copy with only these instructions, and what they depend on.
std::unique_ptr<Trial> Keeping(const Trial& trial, const std::vector<int>& kept);

// The result is the last trial for which `fails` held, or else a copy.
std::unique_ptr<Trial> Shrink(const Trial& trial, const std::function<bool(const Trial&)>& fails);

}  // namespace npukit::conformance

#include "core/runtime/device/fallback_policy.h"

#include <algorithm>
#include <cstdlib>

#include "core/runtime/device/error.h"
#include "core/runtime/device/language.h"

namespace npukit::runtime {

FallbackPolicy CurrentFallbackPolicy() {
  const char* text = std::getenv("NPUKIT_FALLBACK");
  std::string value = text ? text : "";
  if (value.empty() || value == "warn") {
    return FallbackPolicy::kWarn;
  }
  if (value == "error") {
    return FallbackPolicy::kError;
  }
  if (value == "allow") {
    return FallbackPolicy::kAllow;
  }
  // Python takes only UTF-8 for a message.
  const auto is_past_ascii = [](unsigned char byte) { return byte >= 0x80; };
  std::ranges::replace_if(value, is_past_ascii, '?');
  throw Error(Error::kValue, "NPUKIT_FALLBACK is \"" + value + "\". Choose warn, error or allow.");
}

void CountFallback(Name& name, const std::string& reason) {
  const FallbackPolicy policy = CurrentFallbackPolicy();
  if (policy == FallbackPolicy::kError) {
    throw Error(Error::kNotImplemented, name.text + " would run on the CPU, because " + reason +
                                            ". NPUKIT_FALLBACK=error forbids that: set it to warn or allow.");
  }
  ++name.fallbacks;
  if (policy == FallbackPolicy::kWarn && !name.has_warned.exchange(true)) {
    warn(name.text + " runs on the CPU, because " + reason +
         ". Set NPUKIT_FALLBACK to allow to silence this, or to error to forbid it.");
  }
}

}  // namespace npukit::runtime

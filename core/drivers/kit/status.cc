#include "core/drivers/kit/status.h"

#include <cstdio>
#include <cstring>
#include <new>

namespace npukit::kit {
namespace {

constexpr size_t kShortMessageSize = 512;

// For such as a compiler's log. Null if there is no memory for it.
const char* KeepLongMessage(const char* text) noexcept {
  thread_local std::string message;
  try {
    message = text;
    return message.c_str();
  } catch (const std::bad_alloc&) {
    return nullptr;
  }
}

const char* KeepMessage(const char* text) noexcept {
  // An array has no destructor, so it still serves the calls that come while the process exits.
  thread_local char message[kShortMessageSize];
  if (std::strlen(text) >= sizeof message) {
    if (const char* kept = KeepLongMessage(text)) {
      return kept;
    }
  }
  std::snprintf(message, sizeof message, "%s", text);
  return message;
}

bool IsBadAlloc(const std::exception& error) { return dynamic_cast<const std::bad_alloc*>(&error) != nullptr; }

}  // namespace

npukit_code CodeOf(const std::exception& error) noexcept {
  if (const auto* failure = dynamic_cast<const Failure*>(&error)) {
    return failure->code;
  }
  return IsBadAlloc(error) ? NPUKIT_OUT_OF_MEMORY : NPUKIT_INVALID;
}

npukit_status StatusOf(const std::exception& error) noexcept {
  if (IsBadAlloc(error)) {
    return {NPUKIT_OUT_OF_MEMORY, "the host is out of memory"};
  }
  return {CodeOf(error), KeepMessage(error.what())};
}

}  // namespace npukit::kit

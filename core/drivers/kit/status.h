// Lets a C++ driver fail by throwing, though no exception may cross driver.h.
#pragma once

#include <stdexcept>
#include <string>

#include "core/abi/driver.h"

namespace npukit::kit {

// Becomes the status of the driver call that it is thrown from.
struct Failure : std::runtime_error {
  Failure(npukit_code code, const std::string& message) : runtime_error(message), code(code) {}
  npukit_code code;
};

inline void DeclineUnless(bool condition, const char* reason) {
  if (!condition) {
    throw Failure(NPUKIT_DECLINED, reason);
  }
}

// A Failure's own code, NPUKIT_OUT_OF_MEMORY for std::bad_alloc, and otherwise NPUKIT_INVALID.
npukit_code CodeOf(const std::exception& error) noexcept;

// Its message stays valid until this thread's next failure.
npukit_status StatusOf(const std::exception& error) noexcept;

// Runs `call`, and turns what it throws into a status.
template <class Call>
npukit_status Catching(const Call& call) noexcept {
  try {
    call();
    return {NPUKIT_OK, nullptr};
  } catch (const std::exception& error) {
    return StatusOf(error);
  } catch (...) {
    return {NPUKIT_INVALID, "the driver threw something that is not a std::exception"};
  }
}

// A function that throws, as an entry of the table: `.allocate = kit::Entry<Allocate>`.
template <auto kFunction, class... Args>
npukit_status Entry(Args... args) noexcept {
  return Catching([&] { kFunction(args...); });
}

// The entry that destroys a handle made by `new`: `.destroy_event = kit::Delete`.
template <class Handle>
void Delete(Handle* handle) noexcept {
  delete handle;
}

}  // namespace npukit::kit

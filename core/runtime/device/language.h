// What the runtime asks of the language that calls it: where a call came from, how to warn, and how to wait.
#pragma once

#include <compare>
#include <functional>
#include <string>
#include <vector>

#include "core/runtime/device/export.h"

namespace npukit::runtime {

// It lives as long as the process.
struct Function {
  std::string file;
  std::string name;
};

struct Frame {
  const Function* function;
  int line;
  auto operator<=>(const Frame&) const = default;
};

using CallStack = std::vector<Frame>;  // The innermost frame first.

// This may wait for the interpreter's lock, so its caller holds none of the runtime's.
NPUKIT_API extern CallStack (*current_stack)();
NPUKIT_API extern void (*warn)(const std::string& text);

// Runs a call that may block, and lets the interpreter's other threads run meanwhile.
NPUKIT_API extern void (*run_blocking)(const std::function<void()>& call);
// Throws an Interrupted if the user has asked this thread's work to stop. Either may wait for the interpreter's lock.
NPUKIT_API extern void (*check_interrupt)();
// Whether this thread works for another, which cannot be interrupted until it is done. Autograd's threads do.
NPUKIT_API extern bool (*works_for_another_thread)();

}  // namespace npukit::runtime

// What the runtime asks of the language that calls it: where a call came from, and how to warn.
#pragma once

#include <compare>
#include <vector>

#include "core/runtime/error.h"

namespace npukit::runtime {

// It lives as long as the process.
struct Function {
  std::string file, name;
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

}  // namespace npukit::runtime

// What the runtime does until a language sets its own.
#include "core/runtime/device/language.h"

#include <cstdio>

namespace npukit::runtime {

CallStack (*current_stack)() = [] { return CallStack(); };
void (*warn)(const std::string&) = [](const std::string& text) { std::fprintf(stderr, "%s\n", text.c_str()); };
void (*run_blocking)(const std::function<void()>&) = [](const std::function<void()>& call) { call(); };
void (*check_interrupt)() = [] {};
bool (*works_for_another_thread)() = [] { return false; };

}  // namespace npukit::runtime

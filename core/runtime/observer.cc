#include "core/runtime/observer.h"

#include <cstdio>

#include "core/runtime/language.h"

namespace npukit::runtime {

std::atomic<uint32_t> taken_seats{0};
std::atomic<Observer*> seats[int(Seat::kCount)];

CallStack (*current_stack)() = [] { return CallStack(); };
void (*warn)(const std::string&) = [](const std::string& text) { std::fprintf(stderr, "%s\n", text.c_str()); };

}  // namespace npukit::runtime

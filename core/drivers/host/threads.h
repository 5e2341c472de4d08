#pragma once

#include <cstdint>
#include <functional>
#include <span>
#include <thread>

namespace npukit::host {

// The cores of the threads that start from now on. With none, each has its creator's.
void ChooseCores(std::span<const uint32_t> cores);

// A thread of the driver's. It takes over neither its creator's floating-point mode nor its one core.
std::thread StartThread(const char* name, std::function<void()> body);

}  // namespace npukit::host

#pragma once

#include <string>

namespace npukit::cuda::doubles {

// CUDA C++ as C++ for a module of machine.h. The source has been preprocessed, if a macro could hide a kernel.
std::string Translate(const std::string& source);

}  // namespace npukit::cuda::doubles

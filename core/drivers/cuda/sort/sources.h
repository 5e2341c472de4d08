// The CUDA C++ of the sort. All dtypes of one size share a source, as each costs a compilation.
#pragma once

#include <string>

namespace npukit::cuda::sort {

std::string NetworkSource(int element_size);
std::string RadixSource(int element_size);

}  // namespace npukit::cuda::sort
